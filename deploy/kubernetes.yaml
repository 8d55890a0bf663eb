# Three replicas on a PostgreSQL of yours. Put your image and your workspace below, add an Ingress, and run:
#
#   kubectl create secret generic longtask-proxy --from-literal=store='postgresql://USER:PASSWORD@HOST/DATABASE'
#   kubectl apply -f deploy/kubernetes.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: longtask-proxy
spec:
  replicas: 3
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      app: longtask-proxy
  template:
    metadata:
      labels:
        app: longtask-proxy
    spec:
      # A replica exits when its turns have ended or moved, and a turn may run for max_duration.
      terminationGracePeriodSeconds: 43500
      enableServiceLinks: false
      automountServiceAccountToken: false
      containers:
        - name: proxy
          image: registry.example.com/longtask-proxy:VERSION
          env:
            - name: LONGTASK_UPSTREAM
              value: https://example.cloud.databricks.com
            - name: LONGTASK_STORE
              valueFrom:
                secretKeyRef:
                  name: longtask-proxy
                  key: store
            - name: LONGTASK_SERVER_METRICS_PORT
              value: "9090"
          ports:
            - name: http
              containerPort: 8080
            - name: metrics
              containerPort: 9090
          volumeMounts:
            - name: tmp
              mountPath: /tmp
          lifecycle:
            preStop:
              # The Service stops sending requests before the proxy starts refusing them.
              exec:
                command: [sleep, "5"]
          startupProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 2
            # A replica may wait five minutes for another's migration.
            failureThreshold: 160
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 5
            timeoutSeconds: 3
            # A store outage hits every replica. They stay in the Service for the minute that turns outlast it.
            failureThreshold: 12
          livenessProbe:
            # Never /readyz: restarting replicas in a store outage would break the turns that ride it out.
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests:
              cpu: 250m
              memory: 256Mi
            limits:
              memory: 2Gi
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
      volumes:
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: longtask-proxy
spec:
  selector:
    app: longtask-proxy
  ports:
    - name: http
      port: 80
      targetPort: http
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: longtask-proxy
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app: longtask-proxy
