# A job and its exporter in one pod. They share the folder of ledgers, so they run as the same user.
# The exporter needs no NPU and no CANN. Replace the image with one that has acl_guard's `metrics`
# extra, and the claim with storage that outlives the pod.
apiVersion: v1
kind: Pod
metadata:
  name: train
  annotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: "9464"
spec:
  restartPolicy: Never
  shareProcessNamespace: true # So that a pid in an alert means the same in both containers.
  initContainers:
    - name: acl-guard-metrics
      restartPolicy: Always # A sidecar, which ends with the job (Kubernetes 1.29 and later).
      image: your-training-image
      command: [acl-guard, metrics, --host, 0.0.0.0, --port, "9464"]
      ports:
        - {name: metrics, containerPort: 9464}
      env:
        - {name: ACL_GUARD_DIR, value: /ledgers/acl_guard}
      volumeMounts:
        - {name: ledgers, mountPath: /ledgers}
  containers:
    - name: train
      image: your-training-image
      command: [acl-guard, run, --record, /recordings, --, torchrun, --nproc-per-node=8, train.py]
      resources:
        limits: {huawei.com/Ascend910: 8}
      env:
        - {name: ACL_GUARD_DIR, value: /ledgers/acl_guard}
      volumeMounts:
        - {name: ledgers, mountPath: /ledgers}
        - {name: recordings, mountPath: /recordings}
  volumes:
    - name: ledgers
      emptyDir: {medium: Memory}
    - name: recordings
      persistentVolumeClaim: {claimName: your-recordings}
