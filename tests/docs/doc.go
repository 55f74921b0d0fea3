// Package docs has only tests, which read the project's own source: its
// exported API, its imports, and the code in its documentation.
package docs
