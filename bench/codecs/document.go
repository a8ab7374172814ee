package main

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
)

// A page is a list of orders, as an API might return it. Package orderpb has the
// same fields.
type page struct {
	Orders []order `json:"orders"`
}

type order struct {
	ID       string `json:"id"`
	Customer string `json:"customer"`
	Email    string `json:"email"`
	Status   string `json:"status"`
	Created  int64  `json:"created"`
	Gift     bool   `json:"gift"`
	Note     string `json:"note"`
	Items    []item `json:"items"`
}

type item struct {
	SKU      string   `json:"sku"`
	Title    string   `json:"title"`
	Quantity int32    `json:"quantity"`
	Price    float64  `json:"price"`
	Tags     []string `json:"tags"`
}

// newPage returns a page whose JSON has about size bytes. Its identifiers and
// numbers are random, and its words come from a vocabulary by Zipf's law.
func newPage(size int) (p page, text []byte, err error) {
	random := rand.New(rand.NewPCG(1, 2))
	vocabulary := make([]string, 2000)
	for i := range vocabulary {
		for range 1 + random.IntN(4) {
			vocabulary[i] += string([]byte{"bcdfghklmnprstvw"[random.IntN(16)], "aeiou"[random.IntN(5)]})
		}
	}
	ranks := rand.NewZipf(random, 1.1, 2, uint64(len(vocabulary)-1))
	words := func(count int) []string {
		list := make([]string, count)
		for i := range list {
			list[i] = vocabulary[ranks.Uint64()]
		}
		return list
	}
	for size > 0 {
		name := words(2)
		o := order{
			ID:       fmt.Sprintf("%016x%016x", random.Uint64(), random.Uint64()),
			Customer: strings.Join(name, " "),
			Email:    strings.Join(name, ".") + "@example.com",
			Status:   []string{"paid", "shipped", "delivered", "returned"}[random.IntN(4)],
			Created:  1_700_000_000 + random.Int64N(30_000_000),
			Gift:     random.IntN(10) == 0,
			Note:     strings.Join(words(random.IntN(25)), " "),
		}
		for range 1 + random.IntN(5) {
			o.Items = append(o.Items, item{
				SKU: fmt.Sprintf("SKU-%06d", random.IntN(1_000_000)), Title: strings.Join(words(2+random.IntN(5)), " "),
				Quantity: 1 + random.Int32N(4), Price: float64(random.IntN(20_000)) / 100, Tags: words(1 + random.IntN(3)),
			})
		}
		if text, err = json.Marshal(o); err != nil {
			return p, nil, err
		}
		p.Orders, size = append(p.Orders, o), size-len(text)-1
	}
	text, err = json.Marshal(p)
	return p, text, err
}
