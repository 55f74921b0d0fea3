package sidecar

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"syscall"

	"github.com/cairn/cairn/internal/engine"
)

var errTrainerGone = errors.New("the trainer has gone")

// A message is a call, or the answer to the latest call that has none yet. On the socket, its JSON
// follows its length, in four bytes with the lowest first.
type message[B any] struct {
	// Call is empty in an answer.
	Call string `json:"call,omitempty"`
	Body B      `json:"body"`
	// Error is the text of a failure, and Preempted is set if that is no fault.
	Error     string `json:"error,omitempty"`
	Preempted bool   `json:"preempted,omitempty"`
	Notes     *notes `json:"notes,omitempty"`
}

// A handler carries out one kind of request, and answers it. Its error is the channel's.
type handler func(ctx context.Context, c *channel, body json.RawMessage) error

// handle makes a handler of a function with typed arguments.
func handle[A, R any](f func(context.Context, A) (R, error)) handler {
	return func(ctx context.Context, c *channel, body json.RawMessage) error {
		var answer message[R]
		args, err := decode[A](body)
		if err == nil {
			answer.Body, err = f(ctx, args)
		}
		if err != nil {
			answer.Error, answer.Preempted = err.Error(), errors.Is(err, engine.ErrPreempted)
		}
		return send(c, answer)
	}
}

// none stands for no arguments, or no result.
type none struct{}

// A number is a float64 that passes as text, since JSON has no NaN.
type number float64

func (n number) MarshalText() ([]byte, error) {
	return strconv.AppendFloat(nil, float64(n), 'g', -1, 64), nil
}

func (n *number) UnmarshalText(text []byte) error {
	x, err := strconv.ParseFloat(string(text), 64)
	*n = number(x)
	return err
}

// A channel is the socket to the trainer. Its reads block a thread, which wakes sooner than Go's poller would.
type channel struct {
	socket   *os.File
	in       *bufio.Reader
	handlers map[string]handler
	onNotes  func(*notes) error
}

func newChannel(socket *os.File, handlers map[string]handler, onNotes func(*notes) error) *channel {
	return &channel{socket, bufio.NewReader(socket), handlers, onNotes}
}

// share sends files to the trainer, with the socket's first byte.
func (c *channel) share(files ...*os.File) error {
	var fds []int
	for _, f := range files {
		fds = append(fds, int(f.Fd()))
	}
	return syscall.Sendmsg(int(c.socket.Fd()), []byte{0}, syscall.UnixRights(fds...), nil, 0)
}

// await carries out requests until an answer comes.
func (c *channel) await(ctx context.Context) (json.RawMessage, error) {
	for {
		m, err := c.receive()
		if err != nil {
			return nil, err
		}
		if m.Notes != nil {
			err = c.onNotes(m.Notes)
		}
		switch handler := c.handlers[m.Call]; {
		case err != nil && m.Call != "":
			err = send(c, message[none]{Error: err.Error()})
		case err != nil:
		case m.Error != "":
			return nil, errors.New(m.Error)
		case m.Call == "":
			return m.Body, nil
		case handler == nil:
			return nil, fmt.Errorf("there is no request %q", m.Call)
		default:
			err = handler(ctx, c, m.Body)
		}
		if err != nil {
			return nil, err
		}
	}
}

// callBack calls the trainer, and returns its answer. Requests that come meanwhile get ctx.
func callBack[R, A any](ctx context.Context, c *channel, name string, args A) (result R, _ error) {
	if err := send(c, message[A]{Call: name, Body: args}); err != nil {
		return result, err
	}
	body, err := c.await(ctx)
	if err != nil {
		return result, err
	}
	return decode[R](body)
}

func decode[T any](body json.RawMessage) (v T, err error) {
	err = json.Unmarshal(body, &v)
	return v, err
}

func send[B any](c *channel, m message[B]) error {
	text, err := json.Marshal(m)
	if err != nil {
		return err
	}
	if _, err := c.socket.Write(append(binary.LittleEndian.AppendUint32(make([]byte, 0, 4+len(text)), uint32(len(text))), text...)); err != nil {
		return errTrainerGone
	}
	return nil
}

func (c *channel) receive() (m message[json.RawMessage], _ error) {
	var length uint32
	if binary.Read(c.in, binary.LittleEndian, &length) != nil {
		return m, errTrainerGone
	}
	text := make([]byte, length)
	if _, err := io.ReadFull(c.in, text); err != nil {
		return m, errTrainerGone
	}
	return decode[message[json.RawMessage]](text)
}
