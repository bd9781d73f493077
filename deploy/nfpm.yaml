# For "make deb", which first installs into bin/stage.
name: rxed
arch: ${ARCH}
version: ${VERSION}
section: net
maintainer: ${MAINTAINER}
description: |-
  RoCEv2 NIC in software
  rxed gives a host RDMA over any Ethernet interface, through AF_XDP. The package
  has the daemon, the rxe and rxeperf tools, and libraries that let unmodified
  libibverbs programs use it.
depends:
  - libc6 (>= ${LIBC})
  - systemd | passwd
  - procps # The unit reloads with its kill.
suggests:
  - ibverbs-utils
  - perftest
contents:
  - src: bin/stage/usr
    dst: /usr
    type: tree
  - src: bin/stage/etc/default/rxed
    dst: /etc/default/rxed
    type: config|noreplace
scripts:
  postinstall: deploy/postinst
  preremove: deploy/prerm
