apiVersion: batch/v1
kind: CronJob
metadata:
  name: gpu-autoscale-reclaim
  namespace: gpu-autoscale
  labels:
    app.kubernetes.io/name: gpu-autoscale-reclaim
spec:
  schedule: "*/15 * * * *"
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 300
  jobTemplate:
    spec:
      backoffLimit: 0 # a retry could stop --max-stops more
      activeDeadlineSeconds: 600
      template:
        metadata:
          labels:
            app.kubernetes.io/name: gpu-autoscale-reclaim
          annotations:
            openshift.io/required-scc: restricted-v2
        spec:
          serviceAccountName: gpu-autoscale-reclaim
          restartPolicy: Never
          enableServiceLinks: false
          nodeSelector:
            kubernetes.io/os: linux
          securityContext: # OpenShift picks the UID
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: reclaim
              image: image-registry.openshift-image-registry.svc:5000/gpu-autoscale/gpu-autoscale:0.2.0
              args:
                - reclaim
                - --all-namespaces
                - --idle=2h
                - --notice=1h
                - --apply
                - --exit-zero
                - --prometheus=https://thanos-querier.openshift-monitoring.svc:9091
                - --prometheus-token-file=/var/run/secrets/kubernetes.io/serviceaccount/token
                - --prometheus-ca=/var/run/secrets/kubernetes.io/serviceaccount/service-ca.crt
              resources:
                requests: {cpu: 50m, memory: 200Mi}
              terminationMessagePolicy: FallbackToLogsOnError
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities:
                  drop: [ALL]
