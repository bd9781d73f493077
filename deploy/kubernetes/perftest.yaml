# A server and a client from an unmodified image. What adds rxed is marked with "rxed:".
# Replace localhost/perftest with an image of Debian 12 or later that has the package perftest.
apiVersion: v1
kind: Service
metadata:
  name: perftest
spec:
  clusterIP: None # rxed: the name must give the pod's own address, since RoCE does not survive NAT.
  selector: {app: perftest, role: server}
---
apiVersion: v1
kind: Pod
metadata:
  name: perftest-server
  labels: {app: perftest, role: server, rdma: rxed}
spec:
  restartPolicy: OnFailure
  securityContext:
    runAsNonRoot: true
    runAsUser: 1000 # rxed: any user, but the same for all containers.
    runAsGroup: 1000
    seccompProfile: {type: RuntimeDefault}
  volumes: # rxed: its programs and libraries, and its socket.
    - {name: rxed, emptyDir: {}}
    - {name: rxed-socket, emptyDir: {}}
  initContainers:
    - name: copy-rxed # rxed: Go programs do without this one.
      image: localhost/rxed:latest
      imagePullPolicy: IfNotPresent
      command: [rxe, copy, /opt/rxed]
      volumeMounts: [{name: rxed, mountPath: /opt/rxed}]
      securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
    - name: rxed # rxed: the daemon, which starts before the program and stops after it.
      image: localhost/rxed:latest
      imagePullPolicy: IfNotPresent
      restartPolicy: Always
      command: [rxed, --iface, eth0, --link, udp]
      startupProbe: {exec: {command: [rxe, devices]}, periodSeconds: 1, timeoutSeconds: 5, failureThreshold: 30}
      volumeMounts: [{name: rxed-socket, mountPath: /run/rxed}]
      securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
  containers:
    - name: perftest
      image: localhost/perftest:latest
      imagePullPolicy: IfNotPresent
      command: [/opt/rxed/bin/rxe, run, --] # rxed: before the image's own command.
      args: [ib_write_bw, -F, -x, "1"]
      volumeMounts:
        - {name: rxed, mountPath: /opt/rxed, readOnly: true}
        - {name: rxed-socket, mountPath: /run/rxed}
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
apiVersion: v1
kind: Pod
metadata:
  name: perftest-client
  labels: {app: perftest, role: client, rdma: rxed}
spec:
  restartPolicy: OnFailure
  securityContext:
    runAsNonRoot: true
    runAsUser: 1000
    runAsGroup: 1000
    seccompProfile: {type: RuntimeDefault}
  volumes:
    - {name: rxed, emptyDir: {}}
    - {name: rxed-socket, emptyDir: {}}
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
    - name: perftest
      image: localhost/perftest:latest
      imagePullPolicy: IfNotPresent
      command: [/opt/rxed/bin/rxe, run, --]
      args: [ib_write_bw, -F, -x, "1", perftest]
      volumeMounts:
        - {name: rxed, mountPath: /opt/rxed, readOnly: true}
        - {name: rxed-socket, mountPath: /run/rxed}
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
