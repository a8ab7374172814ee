package subprocess

import "syscall"

// attributes leaves Ctrl-C to the parent, and makes even a paused child die with it.
func attributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
