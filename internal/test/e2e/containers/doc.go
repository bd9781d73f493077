// Package containers tests the image under runc, and the manifests as a kubelet would run them. With
// the build tag kubernetes, it tests them on real Kubernetes programs too.
package containers
