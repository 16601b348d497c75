# One room. Push the image to your own registry, name it below, and make the two secrets first:
#   deploy/make-secrets.sh secrets HOST
#   kubectl create secret generic guidance-lab1 --from-file=secrets/token --from-file=secrets/tls.crt \
#     --from-file=secrets/tls.key --from-file=secrets/server.key_secret
#   kubectl create secret generic guidance-lab1-clients --from-file=secrets/clients/c-arm.key \
#     --from-file=secrets/clients/display.key
apiVersion: v1
kind: ConfigMap
metadata:
  name: guidance-lab1
data:
  guidance.toml: |
    room = "lab1"
    source = "zmq://0.0.0.0:5555"
    publish = ["zmq://0.0.0.0:5556", "https://0.0.0.0:8443"]
    state = "/var/lib/guidance/state"
    recordings = "/var/lib/guidance/recordings"

    [http]
    token_file = "/secrets/token"
    certificate = "/secrets/tls.crt"
    key = "/secrets/tls.key"

    [zmq]
    key = "/secrets/server.key_secret"
    clients = "/clients"
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: guidance-lab1
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 100Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: guidance-lab1
spec:
  replicas: 1 # a room is one patient's state, which two pods cannot share
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: guidance, room: lab1}
  template:
    metadata:
      labels: {app: guidance, room: lab1}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: guidance
          image: registry.hospital.example/guidance:0.2.0
          ports:
            - {name: frames, containerPort: 5555}
            - {name: records, containerPort: 5556}
            - {name: https, containerPort: 8443}
          resources: # no CPU limit, because throttling would hold up frames
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          startupProbe: # the first run on a kind of CPU compiles
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 1
            failureThreshold: 180
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 5
          volumeMounts:
            - {name: config, mountPath: /etc/guidance, readOnly: true}
            - {name: secrets, mountPath: /secrets, readOnly: true}
            - {name: clients, mountPath: /clients, readOnly: true}
            - {name: data, mountPath: /var/lib/guidance, subPath: data}
            - {name: data, mountPath: /var/cache/guidance, subPath: cache}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: guidance-lab1}}
        - {name: secrets, secret: {secretName: guidance-lab1}}
        - {name: clients, secret: {secretName: guidance-lab1-clients}}
        - {name: data, persistentVolumeClaim: {claimName: guidance-lab1}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: guidance-lab1
spec:
  selector: {app: guidance, room: lab1}
  ports:
    - {name: frames, port: 5555}
    - {name: records, port: 5556}
    - {name: https, port: 8443}
