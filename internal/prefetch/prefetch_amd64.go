//go:build gc && !purego

package prefetch

//go:noescape
func write(lines []Line)
