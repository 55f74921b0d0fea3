package nfs

import (
	"fmt"
	"os"

	"github.com/zeebo/xxh3"
)

// Machine returns a word that only the processes under one host name and one running kernel
// share. Among them a file lock is held exactly while its holder lives. The host name is not
// enough, since Kubernetes gives it to a pod's replacement on another node.
func Machine() string {
	host, _ := os.Hostname()
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return fmt.Sprintf("%016x", xxh3.HashString(host+"\n"+string(boot)))
}
