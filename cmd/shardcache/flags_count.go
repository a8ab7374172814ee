package main

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// A count is a flag for a positive number, such as 5000, 100k or 1.5M.
type count int

func (c *count) String() string { return strconv.Itoa(int(*c)) }

func (c *count) Set(text string) error {
	n, err := parseCount(text)
	*c = count(n)
	return err
}

func parseCount(text string) (int, error) {
	const limit = 2_000_000_000 // fits an int on every platform
	exponents := strings.NewReplacer("k", "e3", "m", "e6")
	n, err := strconv.ParseFloat(exponents.Replace(strings.ToLower(strings.TrimSpace(text))), 64)
	if err != nil || n < 1 || n > limit || n != float64(int(n)) {
		return 0, fmt.Errorf("%q is not a whole number from 1 to 2000M, such as 5000 or 100k", text)
	}
	return int(n), nil
}

// A capacityList is a flag for sizes between commas. It may be repeated.
type capacityList []string

func (l *capacityList) String() string { return "" }

func (l *capacityList) Set(text string) error {
	items := strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == ' ' })
	if len(items) == 0 {
		return errors.New("the list is empty")
	}
	for i, item := range items {
		if i > 0 && thousands.MatchString(item) {
			return errors.New("commas and spaces separate capacities; write thousands as 100000 or 100k")
		}
	}
	*l = append(*l, items...)
	return nil
}

// thousands matches what follows the comma in 100,000.
var thousands = regexp.MustCompile(`^0\d\d`)

// parse reads the capacities as numbers of entries, or of bytes.
func (l capacityList) parse(inBytes bool) ([]int, error) {
	parseOne := parseCount
	if inBytes {
		parseOne = parseBytes
	}
	capacities := make([]int, len(l))
	for i, text := range l {
		var err error
		if capacities[i], err = parseOne(text); err != nil {
			return nil, err
		}
	}
	return capacities, nil
}

var byteUnits = map[string]float64{
	"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12, "ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30, "ti": 1 << 40,
}

// parseBytes reads a size such as 4096, 500MB or 1.5GiB.
func parseBytes(text string) (int, error) {
	const limit = min(1<<47, math.MaxInt)
	lower := strings.TrimSuffix(strings.ToLower(text), "b")
	number := strings.TrimRight(lower, "kmgti")
	n, err := strconv.ParseFloat(number, 64)
	if n *= byteUnits[lower[len(number):]]; err == nil && n >= 1 && n <= limit {
		return int(math.Round(n)), nil
	}
	return 0, fmt.Errorf("%q is not a size in bytes, such as 4096, 500MB or 1.5GiB", text)
}
