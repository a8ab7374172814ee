// Package installtest holds the test that fetches the library as its users do, and
// builds against it outside the checkout.
package installtest
