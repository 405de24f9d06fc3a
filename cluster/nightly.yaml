# Submits jobs/nightly.yaml every night. Alert on this CronJob's failed Jobs.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: clinray-nightly
spec:
  schedule: 0 2 * * *
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 21600
  jobTemplate:
    spec:
      activeDeadlineSeconds: 43200
      # A run that failed is safe to repeat. An alarm is not repeated, as the second run would find
      # nothing new, and end well.
      backoffLimit: 2
      podFailurePolicy:
        rules:
          - action: FailJob
            onExitCodes: {operator: In, values: [3]}
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          containers:
            - name: submit
              image: clinray:0.1.0
              command: [clinray, submit, /opt/clinray/jobs/nightly.yaml]
              args:
                - --set=model=t-stage
                - --set=data=s3://my-bucket/notes
                - --set=out=s3://my-bucket/scored
              env:
                - {name: RAY_API_SERVER_ADDRESS, value: "http://clinray-head-svc:8265"}
                - name: RAY_AUTH_TOKEN
                  valueFrom:
                    secretKeyRef: {name: clinray, key: auth_token}
              resources:
                requests: {cpu: 250m, memory: 1Gi}
                limits: {memory: 1Gi}
