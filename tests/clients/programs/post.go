// Posts the file `question`, and prints the answer.
package main

import (
	"io"
	"log"
	"net/http"
	"os"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	request := must(http.NewRequest("POST", "https://api.test/ask", must(os.Open("question"))))
	request.Header.Set("Authorization", "Bearer "+os.Getenv("API_KEY"))
	response := must(http.DefaultClient.Do(request))
	must(io.Copy(os.Stdout, response.Body))
	if response.StatusCode != http.StatusOK {
		os.Exit(1)
	}
}
