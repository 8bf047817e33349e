# It is bound to no role: every request is made with the visitor's own token.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpu-autoscale-ui
  namespace: gpu-autoscale
---
# Nobody is bound to this either. It is one of the token's scopes, which limit it to what both the role and the visitor may do.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpu-autoscale-ui-scope
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gpu-autoscale-ui
  namespace: gpu-autoscale
  labels:
    app.kubernetes.io/name: gpu-autoscale-ui
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gpu-autoscale-ui
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gpu-autoscale-ui
      annotations:
        openshift.io/required-scc: restricted-v2
    spec:
      serviceAccountName: gpu-autoscale-ui
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      securityContext: # OpenShift picks the UID
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: ui
          image: image-registry.openshift-image-registry.svc:5000/gpu-autoscale/gpu-autoscale:0.2.0
          args: [ui, --behind-proxy, "--listen=127.0.0.1:8790"] # so only the proxy can reach it
          resources:
            requests: {cpu: 50m, memory: 300Mi}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
        - name: login
          image: image-registry.openshift-image-registry.svc:5000/openshift/oauth-proxy:v4.4 # every release has this tag
          args:
            - --provider=openshift
            - --https-address=:8443
            - --http-address=
            - --upstream=http://127.0.0.1:8790
            - --tls-cert=/etc/tls/tls.crt
            - --tls-key=/etc/tls/tls.key
            - --client-id=gpu-autoscale-ui
            - --client-secret-file=/etc/login/client-secret
            - --cookie-secret-file=/etc/login/cookie-secret
            - --cookie-expire=8h
            - --cookie-samesite=lax
            - --skip-provider-button
            - --pass-access-token
            - --pass-basic-auth=false
            - >-
              --scope=user:info user:check-access user:list-projects role:gpu-autoscale-viewer:*
              role:gpu-autoscale-history:* role:gpu-autoscale-ui-scope:gpu-autoscale
            # The login is under the cluster's ingress certificate, which may be from an authority of your own.
            - --openshift-ca=/var/run/secrets/kubernetes.io/serviceaccount/ca.crt
            - --openshift-ca=/etc/trust/ca-bundle.crt
          ports:
            - {name: https, containerPort: 8443}
          readinessProbe:
            httpGet: {path: /oauth/healthz, port: https, scheme: HTTPS}
          resources:
            requests: {cpu: 10m, memory: 30Mi}
          volumeMounts:
            - {name: tls, mountPath: /etc/tls, readOnly: true}
            - {name: login, mountPath: /etc/login, readOnly: true}
            - {name: trust, mountPath: /etc/trust, readOnly: true}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
      volumes:
        - {name: tls, secret: {secretName: gpu-autoscale-ui-tls}}
        - {name: login, secret: {secretName: gpu-autoscale-ui}}
        - {name: trust, configMap: {name: gpu-autoscale-ui-trust}}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: gpu-autoscale-ui-trust
  namespace: gpu-autoscale
  labels:
    config.openshift.io/inject-trusted-cabundle: "true"
