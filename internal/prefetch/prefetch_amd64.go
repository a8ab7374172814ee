//go:build gc && !purego

package prefetch

//go:noescape
func write(lines []Line)

//go:noescape
func read(lines []Line)
