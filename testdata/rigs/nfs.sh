#!/bin/bash
# Usage: nfs.sh STATIC-PROGRAM [ARGUMENT...]
#
# Boots Debian's kernel in QEMU, runs the program there, and fails if that does. The guest has no
# network card. nfs-init.sh sets up its NFS server and mounts. The working directory keeps the downloads.
set -euo pipefail
program=$1; shift
if [ ! -d tools ]; then
  apt-get download "$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends: linux-image/{print $2}')" \
    busybox-static nfs-kernel-server nfs-common rpcbind libtirpc3 libwrap0
  dpkg-deb -x linux-image*.deb kernel
  for deb in busybox*.deb nfs-*.deb rpcbind*.deb lib*.deb; do dpkg-deb -x "$deb" tools; done
fi

rm -rf root; mkdir -p root/{bin,etc,usr/sbin}
cp tools/bin/busybox root/bin
cp tools/usr/sbin/{rpc.mountd,exportfs,rpc.nfsd} tools/sbin/{rpcbind,rpc.statd} root/usr/sbin
LD_LIBRARY_PATH=tools/usr/lib/x86_64-linux-gnu:tools/lib/x86_64-linux-gnu ldd root/usr/sbin/* | awk '/=>/{print $3}' | sort -u |
  while read -r lib; do install -D "$lib" "root/lib/x86_64-linux-gnu/${lib##*/}"; done
install -D /lib64/ld-linux-x86-64.so.2 root/lib64/ld-linux-x86-64.so.2
(cd kernel; cp -r --parents lib/modules/*/kernel/{fs/{nfs,nfsd,nfs_common,lockd,fscache,netfs},net/{sunrpc,dns_resolver},drivers/{net/veth.ko,block/brd.ko}} ../root)
cp /etc/{services,protocols} root/etc
install "$(dirname "$0")/nfs-init.sh" root/init
install "$program" root/bin
echo "${program##*/} ${*@Q}" >root/command
(cd root; find . | cpio -o -H newc --quiet) >initrd

timeout 30m qemu-system-x86_64 -accel tcg -cpu max -m 1024 -nic none -display none -serial stdio -no-reboot \
  -kernel kernel/boot/vmlinuz-* -initrd initrd \
  -append 'console=ttyS0 quiet panic=-1 mitigations=off no_timer_check' </dev/null | tee console
grep -q '^exit status 0' console
