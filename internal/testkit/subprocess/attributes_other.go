//go:build !linux

package subprocess

import "syscall"

// attributes is empty, so a child outlives its parent until it next reads its input.
func attributes() *syscall.SysProcAttr { return nil }
