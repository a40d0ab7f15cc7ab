package main

import "os"

type node struct{ next *node }

func link(a, b *node) {
	a.next = b // linked
}

func recovers() {
	defer func() { recover() }()
	var lost *node
	lost.next = nil
}

func main() {
	recovers()
	switch os.Args[1] {
	case "nil":
		link(nil, &node{})
	case "index":
		println(os.Args[5]) // indexed
	case "exit":
		os.Exit(2) // exited
	}
}
