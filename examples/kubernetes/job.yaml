# A training job on two nodes of eight NPUs, under MindCluster and Volcano. It waits until it may
# start, records what it holds, and exports that to Prometheus. See docs/restarts.md.
#
# Set the image (it needs acl-guard[metrics]), the command, the user and the volume claim.
apiVersion: v1
kind: ConfigMap
metadata:
  name: rings-config-bert # The controller finds it by the job's name, and fills it in.
  labels:
    ring-controller.atlas: ascend-910b
data:
  hccl.json: '{"status":"initializing"}'
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: reset-config-bert
  labels:
    reset: "true"
data:
  reset.json: '{"status":"initializing"}'
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: bert
  labels:
    ring-controller.atlas: ascend-910b
spec:
  schedulerName: volcano
  minAvailable: 2
  tasks:
    - name: worker
      replicas: 2
      template:
        metadata:
          labels:
            ring-controller.atlas: ascend-910b
          annotations:
            prometheus.io/scrape: "true"
            prometheus.io/port: "9464"
        spec:
          restartPolicy: OnFailure
          securityContext: # One user for both containers, since only its owner may read a ledger.
            runAsUser: 1000
            runAsGroup: 1000
          initContainers:
            - name: metrics
              restartPolicy: Always # A sidecar that ends with the job (Kubernetes 1.29 or later).
              image: registry.example.com/bert:1
              command: [acl-guard, metrics, --host, 0.0.0.0]
              ports:
                - {name: metrics, containerPort: 9464}
              env:
                - {name: ACL_GUARD_DIR, value: /run/acl-guard/ledgers}
              volumeMounts:
                - {name: ledgers, mountPath: /run/acl-guard}
          containers:
            - name: train
              image: registry.example.com/bert:1
              command: [sh, -c]
              # preflight finds the rank table and reset.json at their standard paths.
              args:
                - >-
                  acl-guard preflight --wait 10m --device 0-7 --streams 16 --memory 16GiB
                  --checkpoint-dir /data/checkpoints --checkpoint-size 200GiB
                  && exec acl-guard run --record /data/recordings -- python train.py
              env:
                # The user must own this folder, and root owns the volume. acl_guard makes it.
                - {name: ACL_GUARD_DIR, value: /run/acl-guard/ledgers}
                - {name: RANK_TABLE_FILE, value: /user/serverid/devindex/config/hccl.json}
                - name: ASCEND_VISIBLE_DEVICES
                  valueFrom:
                    fieldRef: {fieldPath: "metadata.annotations['huawei.com/Ascend910']"}
              resources:
                limits:
                  huawei.com/Ascend910: 8
              volumeMounts:
                - {name: ledgers, mountPath: /run/acl-guard}
                - {name: data, mountPath: /data}
                - {name: rank-table, mountPath: /user/serverid/devindex/config}
                - {name: reset-config, mountPath: /user/restore/reset/config}
          volumes:
            - name: ledgers
              emptyDir: {medium: Memory}
            - name: data
              persistentVolumeClaim: {claimName: bert-data}
            - name: rank-table
              configMap: {name: rings-config-bert}
            - name: reset-config
              configMap: {name: reset-config-bert}
