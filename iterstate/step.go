package iterstate

// A StepID names a step of a run. A step that is repeated after a crash or a rollback
// has the same number as before, and a later attempt.
type StepID struct {
	Step    int64 `json:"step"`
	Attempt int   `json:"attempt"`
}
