package soak

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"unsafe"
)

var stopSignal, continueSignal os.Signal = syscall.SIGSTOP, syscall.SIGCONT

// mapLedger returns the ledger in a file. An empty file holds an empty ledger.
func mapLedger(file *os.File) (_ *ledger, unmap func() error, _ error) {
	const size = unsafe.Sizeof(ledger{})
	if err := file.Truncate(int64(size)); err != nil {
		return nil, nil, err
	}
	memory, err := syscall.Mmap(int(file.Fd()), 0, int(size), syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
	if err != nil {
		return nil, nil, err
	}
	return (*ledger)(unsafe.Pointer(&memory[0])), func() error { return syscall.Munmap(memory) }, nil
}

func countSockets() (n int64, _ error) {
	const dir = "/proc/self/fd/"
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if target, _ := os.Readlink(dir + entry.Name()); strings.HasPrefix(target, "socket:") {
			n++
		}
	}
	return n, err
}

// removeAfterwards has another process remove folders when this one calls now, or dies.
func removeAfterwards(dirs []string) (now func() error, _ error) {
	command := exec.Command("sh", append([]string{"-c", `read -r line; rm -rf -- "$@"`, "sh"}, dirs...)...)
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // out of the reach of Ctrl-C
	input, err := command.StdinPipe()
	if err != nil {
		return nil, err
	}
	return func() error { return errors.Join(input.Close(), command.Wait()) }, command.Start()
}
