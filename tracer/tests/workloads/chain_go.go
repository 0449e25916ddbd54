// Calls getppid 100 times from a known chain of Go functions, in each of 4 goroutines.
// build: -ldflags=-s
// build pie: -ldflags=-s -buildmode=pie
package main

import "syscall"

//go:noinline
func inner() int { return syscall.Getppid() + 1 }

func foldedIn() int { return inner() + 1 }

//go:noinline
func outer() int { return foldedIn() + 1 }

func work(done chan int) {
	total := 0
	for i := 0; i < 100; i++ {
		total += outer()
	}
	done <- total
}

func main() {
	done := make(chan int)
	for i := 0; i < 4; i++ {
		go work(done)
	}
	for i := 0; i < 4; i++ {
		<-done
	}
}
