# A head that stays up, and GPU workers that scale to zero. It needs KubeRay 1.6 or newer, which
# makes the token, and the Secret `clinray-env` that docs/runbook.md describes.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: clinray
spec:
  rayVersion: 2.61.0
  authOptions:
    mode: token
  enableInTreeAutoscaling: true
  autoscalerOptions:
    idleTimeoutSeconds: 300
  headGroupSpec:
    # The head's cores read the data and search the thresholds, which takes no GPU.
    rayStartParams:
      num-cpus: "4"
    template:
      spec:
        containers:
          - name: ray-head
            image: clinray:0.1.0
            env:
              # maxReplicas times a worker's GPUs. With no worker up, Ray shows none.
              - {name: CLINRAY_GPUS, value: "4"}
            envFrom:
              - secretRef: {name: clinray-env}
            resources:
              requests: {cpu: "4", memory: 16Gi}
              limits: {cpu: "4", memory: 16Gi}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 4
      rayStartParams: {}
      template:
        spec:
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray-worker
              image: clinray:0.1.0
              envFrom:
                - secretRef: {name: clinray-env}
              # One GPU keeps five or more cores tokenizing.
              resources:
                requests: {cpu: "7", memory: 28Gi, nvidia.com/gpu: "1"}
                limits: {cpu: "7", memory: 28Gi, nvidia.com/gpu: "1"}
---
# Ray's token does not cover the ports on which training workers meet.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: clinray
spec:
  podSelector:
    matchLabels: {ray.io/cluster: clinray}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {ray.io/cluster: clinray}
    - ports:
        - {port: 8265}
