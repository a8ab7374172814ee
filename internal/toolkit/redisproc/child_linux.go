package redisproc

import "syscall"

// childAttributes makes the server die with its parent, even with one that
// panics, times out or is killed.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
