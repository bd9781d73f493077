# The image, and the checks of the action and the manifests. The Makefile includes this.

IMAGE ?= localhost/rxed:latest
IMAGE_FILE ?= bin/rxed-image.tar

ACTIONLINT_VERSION := v1.7.12
ACTIONLINT := $(RXED_CACHE)/actionlint-$(ACTIONLINT_VERSION)/actionlint

# A folder with etcd, kube-apiserver, kubectl and the other programs of a cluster.
KUBERNETES_BIN ?= $(RXED_CACHE)/kubernetes/bin

.PHONY: image lint-deploy test-kubernetes

# The image has no C library, so its programs are static. The drop-in libraries are for other images.
image:
	set -e; root=$$(mktemp -d); trap 'rm -rf "$$root"' EXIT; mkdir $$root/run; \
		CGO_ENABLED=0 go build -buildvcs=false -o $$root/usr/bin/ \
			-ldflags='-s -X=github.com/rxed/rxed/internal/version.release=$(VERSION)' ./cmd/...; \
		$(MAKE) -s -C verbs/dropin OUT=$$root/usr/lib/rxed; \
		rm -rf $$root/usr/lib/rxed/.build; \
		mkdir -p $(dir $(IMAGE_FILE)); \
		go run -buildvcs=false ./deploy/image --root $$root --name $(IMAGE) --arch $$(go env GOARCH) --output $(IMAGE_FILE)

lint: lint-deploy

# actionlint reads an action only for a workflow in a repository's .github/workflows.
lint-deploy: $(ACTIONLINT)
	set -e; repo=$$(mktemp -d); trap 'rm -rf "$$repo"' EXIT; mkdir -p $$repo/.git $$repo/.github/workflows; \
		cp -r --parents deploy/action $$repo; cp deploy/action/example.yml $$repo/.github/workflows; cd $$repo; $(ACTIONLINT)
	shellcheck deploy/action/setup internal/test/e2e/containers/testdata/cluster
	go vet -tags kubernetes ./internal/test/e2e/containers

# "make test-kubernetes CHECKS=APIServer" leaves out the kubelet.
test-kubernetes:
	scripts/as-root env PATH="$(KUBERNETES_BIN):$$PATH:/usr/sbin" \
		go test -count 1 -timeout 30m -tags kubernetes -v -run 'Kube.*$(CHECKS)' ./internal/test/e2e/containers

$(ACTIONLINT):
	GOBIN=$(@D) go install github.com/rhysd/actionlint/cmd/actionlint@$(ACTIONLINT_VERSION)
