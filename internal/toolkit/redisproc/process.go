package redisproc

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"runtime"
	"strings"
	"time"
)

// startTimeout is generous, since tests share their machine.
const startTimeout = 30 * time.Second

var errPortTaken = errors.New("the port is taken")

// A process is one run of a server.
type process struct {
	cmd      *exec.Cmd
	ready    chan struct{} // closed when it accepts commands
	exited   chan struct{} // closed when it has been reaped
	startLog string        // its output until it was ready; read after exited
}

// startProcess takes the process to be ready once it has logged readyText, in any case.
func startProcess(cmd *exec.Cmd, readyText string) (*process, error) {
	cmd.SysProcAttr = childAttributes()
	output, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	cmd.Stderr = cmd.Stdout

	p := &process{cmd: cmd, ready: make(chan struct{}), exited: make(chan struct{})}
	started := make(chan error)
	go func() {
		// Linux kills the child when the thread that started it ends, so that
		// thread is kept for as long as the child lives.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(p.exited)
		err := cmd.Start()
		started <- err
		if err == nil {
			p.watch(output, readyText)
			_ = cmd.Wait() // being killed is its usual end
		}
	}()
	return p, <-started
}

// watch reads the server's log to its end. The log, unlike a PING, proves that
// this very process holds the port, and needs no password or certificate.
func (p *process) watch(output io.Reader, readyText string) {
	for lines := bufio.NewScanner(output); lines.Scan(); {
		p.startLog += lines.Text() + "\n"
		if strings.Contains(strings.ToLower(lines.Text()), readyText) {
			close(p.ready)
			break
		}
	}
	_, _ = io.Copy(io.Discard, output)
}

func (p *process) awaitReady() error {
	select {
	case <-p.ready:
		return nil
	case <-p.exited:
	case <-time.After(startTimeout):
		p.kill()
	}
	if strings.Contains(strings.ToLower(p.startLog), "address already in use") {
		return fmt.Errorf("%s: %w", p.cmd.Path, errPortTaken)
	}
	return fmt.Errorf("%s did not start:\n%s", p.cmd.Path, p.startLog)
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // it may have exited already
	<-p.exited
}
