# RoCE has no authentication, so only the namespace's own RDMA pods may send to them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: rxed
spec:
  podSelector:
    matchLabels: {rdma: rxed}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {rdma: rxed}
      ports:
        - {protocol: UDP, port: 4791}
        - {protocol: TCP} # perftest, ssh and MPI meet over TCP first. A service with other clients needs a rule for them.
