apiVersion: apps/v1
kind: Deployment
metadata:
  name: gpu-autoscale
  namespace: gpu-autoscale
  labels:
    app.kubernetes.io/name: gpu-autoscale
spec:
  replicas: 2 # one leads; the other keeps its caches warm
  selector:
    matchLabels:
      app.kubernetes.io/name: gpu-autoscale
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gpu-autoscale
      annotations:
        openshift.io/required-scc: restricted-v2
    spec:
      serviceAccountName: gpu-autoscale
      priorityClassName: system-cluster-critical
      enableServiceLinks: false # their variables would start with GPU_AUTOSCALE_, and be taken for settings
      affinity:
        nodeAffinity: # never on a node that it might want to remove
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: kubernetes.io/os, operator: In, values: [linux]}
                  - {key: cluster-api/accelerator, operator: DoesNotExist}
                  - {key: nvidia.com/gpu.present, operator: NotIn, values: ["true"]}
                  - {key: feature.node.kubernetes.io/amd-gpu, operator: DoesNotExist}
                  - {key: feature.node.kubernetes.io/aws-neuron, operator: DoesNotExist}
                  - {key: feature.node.kubernetes.io/pci-1da3.present, operator: DoesNotExist}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: gpu-autoscale
      securityContext: # OpenShift picks the UID
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: gpu-autoscale
          # No image is published. `install` builds one in this repository; with kustomize, name your own.
          image: image-registry.openshift-image-registry.svc:5000/gpu-autoscale/gpu-autoscale:0.2.0
          args: [run]
          ports:
            - {name: metrics, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 200Mi}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gpu-autoscale
  namespace: gpu-autoscale
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow # a broken replica must not hold up a node's drain
  selector:
    matchLabels:
      app.kubernetes.io/name: gpu-autoscale
