// Package subprocess runs the present program again in a role, and calls it by
// net/rpc over its standard input and output.
package subprocess

import (
	"encoding/json"
	"fmt"
	"io"
	"net/rpc"
	"os"
	"os/exec"
	"runtime"
)

// A Role names the environment variable that holds a child's setup.
type Role[Setup any] string

// Main does nothing unless the process was started in this role. Then it serves the
// methods of what open returns, and exits when its input ends.
func (role Role[Setup]) Main(open func(Setup) (receiver any, err error)) {
	text := os.Getenv(string(role))
	if text == "" {
		return
	}
	if err := serve(text, open); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

const service = "Child"

func serve[Setup any](text string, open func(Setup) (any, error)) error {
	var setup Setup
	if err := json.Unmarshal([]byte(text), &setup); err != nil {
		return err
	}
	receiver, err := open(setup)
	if err != nil {
		return err
	}
	server := rpc.NewServer()
	if err := server.RegisterName(service, receiver); err != nil {
		return err
	}
	server.ServeConn(pipes{os.Stdin, os.Stdout})
	return nil
}

type pipes struct {
	io.Reader
	io.WriteCloser
}

// A Process is a child in some role.
type Process struct {
	client  *rpc.Client
	command *exec.Cmd
	exited  chan struct{}
}

// Start starts a child, which gets files as its descriptors from 3 up. Calls wait
// until it is ready.
func (role Role[Setup]) Start(setup Setup, stderr io.Writer, files ...*os.File) (*Process, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	text, err := json.Marshal(setup)
	if err != nil {
		return nil, err
	}
	command := exec.Command(self)
	// Nobody sees the exit status of a child that is killed, so a race must end it.
	command.Env = append(os.Environ(), string(role)+"="+string(text), "GORACE=halt_on_error=1")
	command.Stderr, command.ExtraFiles, command.SysProcAttr = stderr, files, attributes()
	input, err := command.StdinPipe()
	if err != nil {
		return nil, err
	}
	output, err := command.StdoutPipe()
	if err != nil {
		return nil, err
	}
	p := &Process{command: command, exited: make(chan struct{})}
	started := make(chan error)
	go func() {
		runtime.LockOSThread() // Linux kills the child when this thread ends
		defer runtime.UnlockOSThread()
		defer close(p.exited)
		err := command.Start()
		if started <- err; err == nil {
			_ = command.Wait()
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	p.client = rpc.NewClient(pipes{output, input})
	return p, nil
}

// Go begins a call of a method of the child's receiver.
func (p *Process) Go(method string, argument, reply any) <-chan *rpc.Call {
	return p.client.Go(service+"."+method, argument, reply, nil).Done
}

// Call is Go, and waits for the outcome.
func (p *Process) Call(method string, argument, reply any) error {
	return (<-p.Go(method, argument, reply)).Error
}

// Signal sends the child a signal.
func (p *Process) Signal(signal os.Signal) error { return p.command.Process.Signal(signal) }

// Exited is closed once the child is gone, and all that it wrote to stderr is passed on.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Kill gives the child no chance to tidy up, and waits until it is gone. It can be repeated.
func (p *Process) Kill() {
	_ = p.command.Process.Kill() // it may have exited already
	<-p.exited
}
