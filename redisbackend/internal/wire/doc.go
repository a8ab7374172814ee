// Package wire is one connection to one Redis server: its URL, its login, what
// the server says about itself, and what its errors mean. It also says how Redis
// sees a key.
package wire
