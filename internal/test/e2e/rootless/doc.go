// Package rootless tests what an ordinary user does in a CI job: rxe up, rxe lab and the GitHub action.
package rootless
