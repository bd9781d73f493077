version: "2"

run:
  timeout: 10m

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - exhaustive
    - gocritic
    - misspell
    - nolintlint
    - revive
    - unconvert
    - usetesting
    - wastedassign
  settings:
    depguard:
      rules:
        verbs:
          list-mode: lax
          files: ["${config-path}/verbs/*.go", "!$test"]
          allow:
            - github.com/rxed/rxed/internal/abi$
            - github.com/rxed/rxed/internal/backlog$
            - github.com/rxed/rxed/internal/cpu$
            - github.com/rxed/rxed/internal/dial$
            - github.com/rxed/rxed/transport/ib$
          deny:
            - pkg: github.com/rxed/rxed
              desc: the client library must not depend on the NIC's code
        bench:
          list-mode: lax
          files: ["${config-path}/bench/*.go", "!$test"] # Not bench/compare, which builds test networks.
          allow:
            - github.com/rxed/rxed/bench
            - github.com/rxed/rxed/verbs
          deny:
            - pkg: github.com/rxed/rxed
              desc: benchmarks measure what a user gets, so they use only the public API
        transport:
          list-mode: lax
          files: ["${config-path}/transport/**", "!$test"]
          allow:
            - net/netip$
          deny:
            - {pkg: os, desc: the transport does no I/O}
            - {pkg: net, desc: the transport does no I/O}
            - {pkg: syscall, desc: the transport does no I/O}
            - {pkg: golang.org/x/sys/unix, desc: the transport does no I/O}
            - {pkg: sync, desc: one goroutine owns each QP}
        xdp:
          list-mode: lax
          files: ["${config-path}/xdp/**", "!$test"]
          deny:
            - pkg: github.com/rxed/rxed
              desc: xdp knows nothing of RoCE
    exhaustive:
      default-signifies-exhaustive: true
    nolintlint:
      require-explanation: true
      require-specific: true
    usetesting:
      os-mkdir-temp: false # A test's own folder is too long a path for a unix socket.
  exclusions:
    presets:
      - std-error-handling # Close, Flush and printing
    rules:
      - {linters: [revive], text: "var-naming: .*QPS"} # QPs is the plural of QP, not a rate.

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
