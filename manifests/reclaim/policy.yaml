# Confines the CronJob's account to giving notice and stopping, in namespaces that have agreed.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpu-autoscale-reclaim
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [kubeflow.org], apiVersions: ["*"], resources: [notebooks], operations: [UPDATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [events], operations: [CREATE]}
  matchConditions:
    # In any namespace, so that a kustomization that moves the CronJob does not free it.
    - name: reclaim-account
      expression: request.userInfo.username.matches('^system:serviceaccount:[^:]+:gpu-autoscale-reclaim$')
  variables:
    - name: isEvent
      expression: request.resource.resource == 'events'
    - name: before
      expression: oldObject.metadata.?annotations.orValue({})
    - name: after
      expression: object.metadata.?annotations.orValue({})
    - name: stops
      expression: |-
        'kubeflow-resource-stopped' in variables.after && !('kubeflow-resource-stopped' in variables.before)
    # OpenShift AI's webhook runs before this policy. It sets or removes the annotation update-pending on any write,
    # and puts a pending update into the spec on the write that stops the Notebook.
    - name: underOpenShiftAI
      expression: |-
        variables.before.exists(key, key.contains('opendatahub.io/') && !key.endsWith('/update-pending'))
    - name: writable
      expression: |-
        ['gpu-autoscale.io/notebook-notice-given', 'gpu-autoscale.io/notebook-stop-after']
        + (variables.stops ? ['kubeflow-resource-stopped'] : [])
        + (variables.underOpenShiftAI ? ['notebooks.opendatahub.io/update-pending'] : [])
  validations:
    - message: the namespace lacks the label gpu-autoscale.io/reclaim=true
      expression: |-
        has(namespaceObject.metadata.labels) && 'gpu-autoscale.io/reclaim' in namespaceObject.metadata.labels
        && namespaceObject.metadata.labels['gpu-autoscale.io/reclaim'] == 'true'
    - message: reclaim may record only its own Events
      expression: |-
        !variables.isEvent
        || object.?reason.orValue('') in ['IdleNotebookNotice', 'IdleNoticeWithdrawn', 'IdleNotebookStopped']
    - message: reclaim may change no annotation but its notice, and may not start a Notebook
      expression: |-
        variables.isEvent || (
          variables.before.all(key, key in variables.writable || key in variables.after)
          && variables.after.all(key, key in variables.writable
            || (key in variables.before && variables.before[key] == variables.after[key])))
    - message: reclaim may not change labels, owners or finalizers
      expression: |-
        variables.isEvent || (
          object.metadata.?labels == oldObject.metadata.?labels
          && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
          && object.metadata.?finalizers == oldObject.metadata.?finalizers)
    - message: reclaim may not change the spec
      expression: |-
        variables.isEvent || object.?spec == oldObject.?spec
        || (variables.stops && variables.underOpenShiftAI
          && 'notebooks.opendatahub.io/update-pending' in variables.before)
    # Before it gives notice, it tries the stop as a dry run.
    - message: reclaim may stop only a Notebook that has had notice and is not exempt
      expression: |-
        variables.isEvent || !variables.stops || (
          ('gpu-autoscale.io/notebook-stop-after' in variables.before || request.dryRun)
          && variables.before[?'gpu-autoscale.io/reclaim'].orValue('true') == 'true')
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpu-autoscale-reclaim
spec:
  policyName: gpu-autoscale-reclaim
  validationActions: [Deny]
