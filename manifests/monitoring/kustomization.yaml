# Needs user-workload monitoring. Each alert has an entry in docs/runbook.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - service-monitor.yaml
  - alerts.yaml
configMapGenerator:
  - name: gpu-autoscale-dashboard
    namespace: gpu-autoscale
    files: [gpu-autoscale.json=dashboard.json]
    options:
      disableNameSuffixHash: true
      labels: {grafana_dashboard: "1"}
  # The console draws only the older panel types, graph and singlestat. Grafana converts them as it loads the file.
  - name: gpu-autoscale-dashboard
    namespace: openshift-config-managed
    files: [gpu-autoscale.json=dashboard.json]
    options:
      disableNameSuffixHash: true
      labels: {console.openshift.io/dashboard: "true"}
