# A workflow that uses the action. In another repository, write rxed/rxed/deploy/action@REF.
name: RDMA
on: push

jobs:
  test:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version: stable
      - run: sudo apt-get update && sudo apt-get install -y libibverbs-dev librdmacm-dev perftest
      - uses: ./deploy/action
        with:
          flags: --workers 1
          env: "false"
      - name: Server
        run: rxe run -- ib_write_bw -F >server.log 2>&1 &
      - name: Client
        run: sleep 1 && rxe run --expect-traffic -- ib_write_bw -F localhost
