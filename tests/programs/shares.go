// Spends 70% of the milliseconds in its argument in seventy, and the rest in thirty.
package main

import (
	"os"
	"strconv"
	"time"
)

var sink int

//go:noinline
func seventy() {
	for i := 0; i < 700000; i++ {
		sink = sink*3 + i
	}
}

//go:noinline
func thirty() {
	for i := 0; i < 300000; i++ {
		sink = sink*3 + i
	}
}

func main() {
	milliseconds, _ := strconv.Atoi(os.Args[1])
	for start := time.Now(); time.Since(start).Milliseconds() < int64(milliseconds); {
		seventy()
		thirty()
	}
}
