// Package layouttest holds the tests of the module's structure: which package may import
// which, and what the compiler makes of a hit in a user's program.
package layouttest
