//go:build !amd64 || !gc || purego

package prefetch

func write([]Line) {}

func read([]Line) {}
