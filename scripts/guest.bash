# What softroce-vm and nic-vm share: building a guest's image, and booting it under QEMU.
# A guest sees this machine's /usr and /etc, runs the steps in $work/job, and powers off.
# shellcheck shell=bash
PATH=$PATH:/usr/sbin:/sbin

scripts=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
# shellcheck disable=SC2034 # The scripts keep their images there.
cache=${RXED_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/rxed}
work=$(mktemp -d) guest=''
trap '[[ -z $guest ]] || kill "$guest" 2>/dev/null || true; rm -rf "$work"' EXIT
emulator=(qemu-system-x86_64) qemu=() cpus=2 limit=300 kernel_arguments=quiet

die() {
  echo "${0##*/}: $*" >&2
  exit 2
}

usage() {
  sed -n '2,/^set /s/^# \?//p' "$0" >&2
  exit 2
}

need() {
  [[ $(uname -m) == x86_64 ]] || die "the guest runs this machine's programs, so it needs an x86-64 machine"
  local tool
  for tool; do
    command -v "$tool" >/dev/null || die "$tool is missing; run scripts/setup"
  done
}

# recipe MODULE... names an image after its ingredients, so that a change to them rebuilds it.
recipe() { cat "$scripts/softroce-init" - <<<"$*" | sha256sum | cut -c-12; }

# build_image IMAGE MODULE... makes an image of the kernel packages in the current folder.
build_image() {
  local image=$1 deb version module order
  shift
  for deb in ./*.deb; do dpkg-deb -x "$deb" kernel; done
  [[ -e kernel/lib ]] || ln -s usr/lib kernel/lib
  version=$(ls kernel/lib/modules)
  depmod -b "$PWD/kernel" "$version"

  mkdir -p "$image" root/{boot,modules}
  cp "$(command -v busybox)" root/boot/busybox
  cp "$scripts/softroce-init" root/init
  modprobe -d "$PWD/kernel" -S "$version" -a --show-depends "$@" |
    awk '$1 == "insmod" && !seen[$2]++ {print $2}' |
    nl -n rz | while read -r order module; do xz -dcf "$module" >"root/modules/$order.ko"; done
  cp "$(find kernel/ -type f -name 'vmlinuz*' -print -quit)" "$image/vmlinuz"
  (cd root && find . | cpio --quiet -o -H newc -R 0:0) >"$image/initrd.$$"
  mv "$image/initrd.$$" "$image/initrd"
}

# export_folder TAG DIR [QEMU OPTIONS]
export_folder() {
  qemu+=(-virtfs "local,path=${2//,/,,},mount_tag=$1,security_model=none,multidevs=remap${3:-}")
}

# share DIR MOUNT_OPTIONS [QEMU OPTIONS]
share() {
  local dir tag=share${#qemu[@]}
  dir=$(realpath -se "$1")
  export_folder "$tag" "$dir" "${3:-}"
  in_guest mkdir -p "$dir"
  in_guest /boot/busybox mount -t 9p -o "trans=virtio,msize=512000,$2" "$tag" "$dir"
}

# in_guest adds a step to the guest's set-up.
in_guest() { echo "${*@Q} || exit 125" >>"$work/job"; }

# common_option NAME VALUE takes an option that every guest has.
common_option() {
  case $1 in
    --ro) share "$2" ro,cache=loose ,readonly=on ;;
    --rw) share "$2" rw ;;
    --channel) qemu+=(-device virtio-serial -chardev "socket,id=channel,fd=$2" -device 'virtserialport,chardev=channel') ;;
    --timeout) limit=$2 ;;
    *) usage ;;
  esac
}

# emulate IMAGE
emulate() {
  # setpriv ties each process to its parent, so that even SIGKILL leaves no guest running.
  setpriv --pdeathsig KILL timeout --foreground "$limit" setpriv --pdeathsig KILL \
    "${emulator[@]}" -accel tcg -cpu max -smp "$cpus" -m 2G -nodefaults -display none -no-reboot \
    -serial stdio -kernel "$1/vmlinuz" -initrd "$1/initrd" \
    -append "console=ttyS0 $kernel_arguments panic=-1 mitigations=off" "${qemu[@]}" \
    </dev/null > >(sed -u 's/\r$//; /reboot: Power down/d') 2> >(grep --line-buffered -v 'warning: hub' >&2) &
  guest=$!
  wait "$guest" || exit
  guest=''
}

# boot IMAGE COMMAND
boot() {
  in_guest touch /job/started
  echo "$2" >>"$work/job"
  export_folder usr /usr ,readonly=on
  export_folder etc /etc ,readonly=on
  export_folder job "$work"
  # A kernel that patches its code while it boots now and then panics, if QEMU emulates two CPUs at once.
  for _ in 1 2 3; do
    emulate "$1"
    [[ ! -e $work/started && ! -e $work/status ]] || break
  done
  exit "$(cat "$work/status" 2>/dev/null || echo 125)"
}
