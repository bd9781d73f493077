name: Set up rxed
description: Gives the later steps of a job an RDMA device, with no root and no kernel module

inputs:
  archive:
    description: The path of a tarball from "make dist". Without one, rxed is built, which needs Go, gcc, libibverbs-dev and librdmacm-dev
    default: ""
  up:
    description: Whether to start the daemon. "rxe lab" needs none
    default: "true"
  flags:
    description: The flags of rxed. Without any, it has a loopback device
    default: ""
  env:
    description: Whether every later step gets the drop-in libraries, as if under "rxe run"
    default: "false"

runs:
  using: composite
  steps:
    - shell: bash
      run: '"$GITHUB_ACTION_PATH/setup"'
      env:
        INPUT_ARCHIVE: ${{ inputs.archive }}
        INPUT_UP: ${{ inputs.up }}
        INPUT_FLAGS: ${{ inputs.flags }}
        INPUT_ENV: ${{ inputs.env }}
