#!/bin/busybox sh
# The first process of nfs.sh's guest. It serves NFS to itself, and runs /command. Each machine below
# is a client of its own, with a host name and a network namespace: the server would not recall one
# mount's delegations for another mount of the same client. V is the version, 3 or 4.
#
#   /vV/a, /vV/b  default options
#   /vV/c, /vV/d  lookupcache=positive
#   /coarse/a, /coarse/b  version 3, of a file system whose times are whole seconds
#
# `on-M COMMAND` runs a command on the machine M, and `ip link set to-M down` cuts M off.
set -e
/bin/busybox --install -s /bin
export PATH=/bin:/usr/sbin
mkdir -p /proc /dev /run /tmp /export /ext2 /var/lib/nfs/v4recovery /var/lib/nfs/sm /var/lib/nfs/sm.bak
ln -s /run /var/run
touch /var/lib/nfs/etab /var/lib/nfs/rmtab
printf '%s\n' '127.0.0.1 localhost' '10.0.1.1 server' '10.0.1.2 a' '10.0.2.2 b' '10.0.3.2 c' '10.0.4.2 d' >/etc/hosts
printf '%s\n' 'root:x:0:0::/:' '_rpc:x:0:0::/:' >/etc/passwd
printf '%s\n' 'udp tpi_clts v inet udp - -' 'tcp tpi_cots_ord v inet tcp - -' 'local tpi_cots_ord - loopback - - -' >/etc/netconfig
mount -t proc proc /proc
mount -t devtmpfs dev /dev
depmod
for module in nfsd nfsv3 nfsv4 veth brd; do modprobe $module; done

# Version 3 keeps its locks with these daemons. Without their socket, each namespace finds its own over loopback.
daemons='ip link set lo up; rpcbind; rpc.statd --no-notify; rm -rf /run/rpc*'

boot() { # MACHINE SUBNET
  unshare -nu sh -c "hostname $1; touch /run/up-$1; exec sleep 1d" &
  until [ -e /run/up-$1 ]; do sleep 0.1; done
  printf '#!/bin/sh\nexec nsenter -F -t %d -n -u -- "$@"\n' $! >/bin/on-$1
  chmod +x /bin/on-$1
  ip link add type veth
  ip link set veth1 netns $!
  ip link set veth0 name to-$1
  ip address add 10.0.$2.1/24 dev to-$1
  ip link set to-$1 up
  on-$1 sh -ec "ip address add 10.0.$2.2/24 dev veth1; ip link set veth1 up; $daemons"
}
boot a 1
boot b 2
boot c 3
boot d 4

hostname server
sh -ec "$daemons"
mount -t tmpfs export /export
mke2fs -I 128 /dev/ram0 >/dev/null
mount -t ext2 /dev/ram0 /ext2
mount -t nfsd nfsd /proc/fs/nfsd
exportfs -i -o rw,fsid=0,no_root_squash,no_subtree_check 10.0.0.0/16:/export
exportfs -i -o rw,fsid=1,no_root_squash,no_subtree_check 10.0.0.0/16:/ext2
rpc.mountd
# The lease keeps its default of 90 seconds. Only the grace period of a new server is shortened.
echo 10 >/proc/sys/fs/nfs/nlm_grace_period
rpc.nfsd -G 10 8

attach() { # MACHINE SUBNET [OPTIONS]
  mkdir -p /v3/$1 /v4/$1 /coarse/$1
  on-$1 mount -t nfs -o addr=10.0.$2.1,vers=3$3 10.0.$2.1:/export /v3/$1
  on-$1 mount -t nfs -o addr=10.0.$2.1,vers=3$3 10.0.$2.1:/ext2 /coarse/$1
  on-$1 mount -t nfs -o addr=10.0.$2.1,vers=4.2,clientaddr=10.0.$2.2$3 10.0.$2.1:/ /v4/$1
}
attach a 1
attach b 2
attach c 3 ,lookupcache=positive
attach d 4 ,lookupcache=positive
sleep 10

set +e
sh /command
echo "exit status $?"
poweroff -nf
