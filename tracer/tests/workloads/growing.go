// growing: four goroutines each recurse 500 deep, which moves their stacks several times.
//
// build stripped: -ldflags=-s
package main

import "fmt"

//go:noinline
func descend(depth int, step int) int {
	var frame [32]int
	frame[depth%32] = step
	if depth == 0 {
		return 0
	}
	return descend(depth-1, step) + frame[depth%32]
}

func main() {
	results := make(chan int)
	for i := 0; i < 4; i++ {
		go func() { results <- descend(499, 3) }()
	}
	fmt.Println("total", <-results+<-results+<-results+<-results)
}
