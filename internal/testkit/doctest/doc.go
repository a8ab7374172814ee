// Package doctest holds the tests that follow every link, and type-check every Go snippet, of the README
// and the manual against the real packages.
//
// A block that starts with a package clause is a whole file. Any other is a
// fragment, under these rules:
//
//   - It holds declarations, statements of a func() error, or both.
//   - It sees ctx, and what the page's earlier fragments declared.
//   - Its variables may go unused.
//   - This project's packages, and those in commonImports, need no import.
//
// What the reader need not see goes in a hidden fragment:
//
//	<!-- go
//	var db *sql.DB
//	-->
package doctest
