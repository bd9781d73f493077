# An Open MPI job on three pods. Pod 0 runs mpirun, which reaches the others by ssh as an ordinary user.
# Replace localhost/mpi with an image of Debian 12 or later that has openmpi-bin, openssh-client,
# openssh-server, a user with the number 1000, and your program. Make the key first:
#   ssh-keygen -t ed25519 -N '' -f key && kubectl create secret generic mpi-ssh --from-file key --from-file key.pub
apiVersion: v1
kind: Service
metadata:
  name: mpi
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: mpi}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: mpi
data:
  start: |
    set -eu
    # The one key is the hosts' and the user's. ssh wants it to be private.
    install -m 600 /key/key /tmp/key
    echo "* $(cat /key/key.pub)" >/tmp/known_hosts
    ssh="ssh -p 2222 -i /tmp/key -o BatchMode=yes -o UserKnownHostsFile=/tmp/known_hosts -o ConnectTimeout=5"

    if [ "$JOB_COMPLETION_INDEX" != 0 ]; then
      /usr/sbin/sshd -D -e -f /dev/null -p 2222 -h /tmp/key -o PidFile=none -o StrictModes=no \
        -o AuthorizedKeysFile=/key/key.pub -o AuthenticationMethods=publickey &
      until [ -e /tmp/finished ]; do kill -0 $!; sleep 1; done
      exit
    fi

    others=$(seq -f 'mpi-%g.mpi' 1 $((PODS - 1)))
    for pod in $others; do
      until $ssh "$pod" true; do sleep 1; done
    done
    mpirun --host "$(echo localhost $others | tr ' ' ,)" --bind-to none \
      --mca plm_rsh_agent "$ssh" --mca plm_rsh_no_tree_spawn 1 --mca orte_keep_fqdn_hostnames 1 \
      --mca pml ucx --mca osc ucx --mca btl self --mca pml_ucx_tls any --mca pml_ucx_devices any \
      -x UCX_TLS=rc_verbs,ud_verbs,self -x UCX_NET_DEVICES=rxed0:1 /opt/rxed/bin/rxe run -- "$@"
    for pod in $others; do
      $ssh "$pod" touch /tmp/finished || true # The pod may end before it answers.
    done
---
apiVersion: batch/v1
kind: Job
metadata:
  name: mpi
spec:
  completionMode: Indexed
  completions: 3 # PODS below says the same.
  parallelism: 3
  backoffLimit: 0
  activeDeadlineSeconds: 3600
  template:
    metadata:
      labels: {app: mpi, rdma: rxed}
    spec:
      subdomain: mpi
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - {name: rxed, emptyDir: {}}
        - {name: rxed-socket, emptyDir: {}}
        - {name: scripts, configMap: {name: mpi}}
        - {name: key, secret: {secretName: mpi-ssh}}
      initContainers:
        - name: copy-rxed
          image: localhost/rxed:latest
          imagePullPolicy: IfNotPresent
          command: [rxe, copy, /opt/rxed]
          volumeMounts: [{name: rxed, mountPath: /opt/rxed}]
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
        - name: rxed
          image: localhost/rxed:latest
          imagePullPolicy: IfNotPresent
          restartPolicy: Always
          command: [rxed, --iface, eth0, --link, udp]
          startupProbe: {exec: {command: [rxe, devices]}, periodSeconds: 1, timeoutSeconds: 5, failureThreshold: 30}
          volumeMounts: [{name: rxed-socket, mountPath: /run/rxed}]
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
      containers:
        - name: mpi
          image: localhost/mpi:latest
          imagePullPolicy: IfNotPresent
          command: [sh, /scripts/start]
          args: [/usr/local/bin/program]
          env: [{name: PODS, value: "3"}]
          volumeMounts:
            - {name: rxed, mountPath: /opt/rxed, readOnly: true}
            - {name: rxed-socket, mountPath: /run/rxed}
            - {name: scripts, mountPath: /scripts}
            - {name: key, mountPath: /key}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
