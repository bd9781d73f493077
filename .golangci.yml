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
        product:
          list-mode: lax
          files: ["!$test", "!${config-path}/internal/test/**"]
          deny:
            - {pkg: github.com/rxed/rxed/internal/test, desc: the product does not depend on its test rigs}
        verbs:
          list-mode: lax
          files: ["${config-path}/verbs/*.go", "!$test"]
          allow:
            - github.com/rxed/rxed/internal/abi$
            - github.com/rxed/rxed/internal/backlog$
            - github.com/rxed/rxed/internal/cpu$
            - github.com/rxed/rxed/internal/dial$
            - github.com/rxed/rxed/internal/setting/onoff$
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
        link:
          list-mode: lax
          files: ["${config-path}/internal/link/*.go", "!$test"]
          deny:
            - {pkg: github.com/rxed/rxed/internal/control, desc: the interface knows no implementation or user}
            - {pkg: github.com/rxed/rxed/internal/nic, desc: the interface knows no implementation or user}
            - {pkg: github.com/rxed/rxed/internal/link, desc: the interface knows no implementation or user}
            - {pkg: github.com/rxed/rxed/internal/cm, desc: the interface knows no implementation or user}
        links:
          list-mode: lax
          files: ["${config-path}/internal/link/*/*.go", "!$test"]
          allow:
            - github.com/rxed/rxed/internal/link
          deny:
            - {pkg: github.com/rxed/rxed/internal/control, desc: a link knows nothing of the device}
            - {pkg: github.com/rxed/rxed/internal/nic, desc: a link knows nothing of the device}
            - {pkg: github.com/rxed/rxed/internal/cm, desc: a link knows nothing of the device}
        leaves:
          list-mode: lax
          files: ["${config-path}/internal/nic/memory/*.go", "${config-path}/internal/nic/queue/*.go", "${config-path}/internal/nic/budget/*.go", "!$test"]
          deny:
            - {pkg: github.com/rxed/rxed/internal/control, desc: these stand alone}
            - {pkg: github.com/rxed/rxed/internal/nic, desc: these stand alone}
            - {pkg: github.com/rxed/rxed/internal/link, desc: these stand alone}
            - {pkg: github.com/rxed/rxed/internal/cm, desc: these stand alone}
        engine:
          list-mode: lax
          files: ["${config-path}/internal/nic/engine/*.go", "!$test"]
          allow:
            - github.com/rxed/rxed/internal/link$
            - github.com/rxed/rxed/internal/nic/budget$
            - github.com/rxed/rxed/internal/nic/memory$
            - github.com/rxed/rxed/internal/nic/queue$
          deny:
            - {pkg: github.com/rxed/rxed/internal/control, desc: the engine is below the device}
            - {pkg: github.com/rxed/rxed/internal/nic, desc: the engine is below the device}
            - {pkg: github.com/rxed/rxed/internal/link, desc: the engine is below the device}
            - {pkg: github.com/rxed/rxed/internal/cm, desc: the engine is below the device}
            - {pkg: os, desc: the engine has no lock or system call of its own}
            - {pkg: sync, desc: the engine has no lock or system call of its own}
            - {pkg: syscall, desc: the engine has no lock or system call of its own}
            - {pkg: golang.org/x/sys/unix, desc: the engine has no lock or system call of its own}
        runner:
          list-mode: lax
          files: ["${config-path}/internal/nic/runner/*.go", "!$test"]
          allow:
            - github.com/rxed/rxed/internal/link$
            - github.com/rxed/rxed/internal/nic/engine$
          deny:
            - {pkg: github.com/rxed/rxed/internal/control, desc: a worker knows only its shard and port}
            - {pkg: github.com/rxed/rxed/internal/nic, desc: a worker knows only its shard and port}
            - {pkg: github.com/rxed/rxed/internal/link, desc: a worker knows only its shard and port}
            - {pkg: github.com/rxed/rxed/internal/cm, desc: a worker knows only its shard and port}
        nic:
          list-mode: lax
          files: ["${config-path}/internal/nic/*.go", "!$test"]
          allow:
            - github.com/rxed/rxed/internal/link
            - github.com/rxed/rxed/internal/nic
            - github.com/rxed/rxed/internal/cm
          deny:
            - {pkg: github.com/rxed/rxed/internal/control, desc: the device knows nothing of sessions}
        control:
          list-mode: lax
          files: ["${config-path}/internal/control/*.go", "!$test"]
          allow:
            - github.com/rxed/rxed/internal/nic$
            - github.com/rxed/rxed/internal/nic/memory$
            - github.com/rxed/rxed/internal/nic/queue$
          deny:
            - {pkg: github.com/rxed/rxed/internal/control, desc: sessions reach the data plane only through the device}
            - {pkg: github.com/rxed/rxed/internal/nic, desc: sessions reach the data plane only through the device}
            - {pkg: github.com/rxed/rxed/internal/link, desc: sessions reach the data plane only through the device}
            - {pkg: github.com/rxed/rxed/internal/cm, desc: sessions reach the data plane only through the device}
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
