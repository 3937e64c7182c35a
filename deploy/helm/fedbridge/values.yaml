# Required: an image that you built from deploy/Containerfile, with its tag or digest.
image: ''
imagePullSecrets: []

# Required: leader or follower. The leader holds the labels.
role: ''
# train makes a Job. serve and server each make a StatefulSet.
command: train
# For train: one pod each. Both parties run the same number.
workers: 1
# More flags for the command, such as ['--epochs=10', '--min-workers=2'].
args: []

# As --peer: a base address, a pattern with {rank}, or a list. Left empty, this party only listens.
peer: ''
listen:
  # False for a party that only dials.
  enabled: true
  # The same in every pod.
  port: 50051
  # ClusterIP, NodePort or LoadBalancer makes a Service for each worker, for a peer that cannot reach the pods.
  serviceType: ''
  serviceAnnotations: {}

# Required: the secret that both parties share. Give it, or the name of a Secret with the key `token`.
token:
  value: ''
  existingSecret: ''

# What this party's workers show each other. Made at random, unless you name a Secret with the key `token`.
clusterToken:
  existingSecret: ''

# Required unless `insecure`. Give the three PEM texts, or a Secret with the keys `tls.crt`, `tls.key` and `ca.crt`.
tls:
  cert: ''
  key: ''
  # The peer's certificate, or a CA's.
  ca: ''
  existingSecret: ''
# Clear text, for a network that you trust.
insecure: false

# A claim that every pod mounts read-only at /data, and paths within it. Without one, the bundled example is trained.
data:
  existingClaim: ''
  path: ''
  model: ''

# The volume that holds the run directory, as `run`. A claim that the chart made outlives `helm uninstall`.
run:
  existingClaim: ''
  size: 10Gi
  storageClass: ''
  # Default: ReadWriteOnce for one worker. For more it is ReadWriteMany, since a Job's pods all mount the same volumes.
  accessMode: ''

# For serve, which also needs run.existingClaim. Every pod mounts it read-only.
serve:
  # Each pod pairs with the peer's pod of the same number, which stands for {rank} in peer. Both parties run as many.
  replicas: 1
  # The run directory on the run's volume. Make it a symbolic link, to roll out a new run with SIGHUP.
  from: run
  # The leader's Service RELEASE-http, which leads to the pods that can score.
  httpPort: 8080
  serviceType: ClusterIP
  # Required of the leader: the name of a Secret with the key `token`, which its callers must send.
  httpTokenSecret: ''
  # For HTTPS: the name of a Secret with the keys `tls.crt` and `tls.key`.
  httpTlsSecret: ''
  # The follower's service, in place of data.path, and perhaps the name of a Secret with the key `token` for it.
  lookupUrl: ''
  lookupTokenSecret: ''

# For server, whose directory is the whole of the run's volume.
server:
  # Required: the content of server.json. The claim in data.existingClaim is at /data.
  policy: {}
  # Serves the page on the pod's loopback, for kubectl port-forward. Its token is in /volume/http-token.
  page: false

# How many failed pods are replaced, over all workers. Evictions are not counted.
backoffLimit: 20
clusterDomain: cluster.local

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 1000
  runAsGroup: 1000
  fsGroup: 1000
  # Otherwise each new pod would open the run's private files to the group.
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault

resources: {}
nodeSelector: {}
tolerations: []
affinity: {}
