apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: gpu-autoscale
  namespace: gpu-autoscale
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gpu-autoscale
  endpoints:
    - {port: metrics, path: /metrics, interval: 30s}
