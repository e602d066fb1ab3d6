---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: memberclusters.fleetsync.dev
spec:
  group: fleetsync.dev
  names:
    categories:
    - fleetsync
    kind: MemberCluster
    plural: memberclusters
    shortNames:
    - member
    - members
    singular: membercluster
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.kubernetesVersion
      name: Version
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.taints[*].key
      name: Taint
      type: string
    - jsonPath: .spec.suspend
      name: Suspended
      type: boolean
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          A cluster that the hub pushes resources to. Placements select it by name or by
          its labels.
        properties:
          spec:
            description: How to reach a member, and what overrides may know about it.
            properties:
              allowedNamespaces:
                description: >-
                  Under `tenancy.enforce`, the hub namespaces whose FederatedObjects may reach
                  this member. Absent, none but the trusted.
                nullable: true
                properties:
                  names:
                    description: Namespaces by name.
                    items:
                      maxLength: 63
                      minLength: 1
                      type: string
                    maxItems: 5000
                    type: array
                  selector:
                    description: Namespaces by their labels on the hub.
                    nullable: true
                    properties:
                      matchExpressions:
                        description: Requirements on the labels.
                        items:
                          properties:
                            key:
                              description: The label's key.
                              maxLength: 317
                              minLength: 1
                              type: string
                            operator:
                              description: How the label relates to `values`.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              description: The values for `In` and `NotIn`.
                              items:
                                maxLength: 63
                                type: string
                              maxItems: 1000
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations:
                          - message: In and NotIn need values; Exists and DoesNotExist take none
                            rule: >-
                              (self.operator == 'In' || self.operator == 'NotIn') == (has(self.values) &&
                              size(self.values) > 0)
                        maxItems: 64
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        description: Labels that must be there, with these values.
                        maxProperties: 64
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: "an empty selector is refused: give matchLabels or matchExpressions, or say `all: true` in a placement"
                      rule: >-
                        (has(self.matchLabels) && size(self.matchLabels) > 0) ||
                        (has(self.matchExpressions) && size(self.matchExpressions) > 0)
                type: object
              approvals:
                description: The ids of held removals from this member that may go ahead.
                items:
                  maxLength: 128
                  type: string
                maxItems: 100
                type: array
              clusterID:
                description: >-
                  The UID of the member's kube-system namespace. Absent, it is pinned at first
                  contact. Set it to accept a rebuilt cluster.
                maxLength: 63
                minLength: 1
                nullable: true
                type: string
              clusterProfileRef:
                description: >-
                  A ClusterProfile on the hub, whose access provider is used with the credential
                  provider of the same name.
                nullable: true
                properties:
                  name:
                    description: The ClusterProfile's name.
                    maxLength: 253
                    minLength: 1
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  namespace:
                    description: Its namespace. Defaults to the operator's.
                    maxLength: 63
                    minLength: 1
                    nullable: true
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                required:
                - name
                type: object
              credentialProvider:
                description: >-
                  Names a `[credential_providers.NAME]` in the operator's settings, which then
                  supplies the credential.
                maxLength: 253
                minLength: 1
                nullable: true
                type: string
              kubeconfigSecretRef:
                description: >-
                  The Secret on the hub that holds the member's kubeconfig. It may name no
                  command and no file.
                nullable: true
                properties:
                  key:
                    description: >-
                      The key that holds the kubeconfig. Defaults to `kubeconfig`, or else Cluster
                      API's `value`.
                    maxLength: 253
                    minLength: 1
                    nullable: true
                    type: string
                  name:
                    description: The Secret's name.
                    maxLength: 253
                    minLength: 1
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  namespace:
                    description: The Secret's namespace. Defaults to the operator's.
                    maxLength: 63
                    minLength: 1
                    nullable: true
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                required:
                - name
                type: object
              namespaceTemplate:
                description: >-
                  What a hub namespace is called on this member, such as `hub1-${namespace}`. It
                  cannot be changed.
                maxLength: 52
                nullable: true
                pattern: ^([a-z0-9][-a-z0-9]*)?\$\{namespace\}([-a-z0-9]*[a-z0-9])?$
                type: string
              onLeave:
                description: >-
                  What deleting this MemberCluster does to its copies. `Orphan`, the default,
                  leaves them, and contacts nothing. `Delete` removes them first.
                enum:
                - Orphan
                - Delete
                type: string
              suspend:
                description: Stops every write and delete on this member. Differences are still reported.
                type: boolean
              taints:
                description: Keeps objects off this member unless they tolerate the key.
                items:
                  properties:
                    effect:
                      description: "`NoSchedule` keeps new objects off. `NoExecute` evicts those that are there too."
                      enum:
                      - NoSchedule
                      - NoExecute
                      type: string
                    key:
                      description: What a placement has to tolerate.
                      maxLength: 317
                      minLength: 1
                      type: string
                  required:
                  - effect
                  - key
                  type: object
                maxItems: 64
                type: array
              tunnel:
                description: >-
                  For a member that the hub cannot dial. A relay on the member dials the hub
                  instead.
                nullable: true
                properties:
                  tokenSecretRef:
                    description: >-
                      The Secret on the hub whose key `token` the relay has to show. During a
                      rotation, `previous-token` is accepted too.
                    properties:
                      name:
                        description: The Secret's name.
                        maxLength: 253
                        minLength: 1
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      namespace:
                        description: The Secret's namespace. Defaults to the operator's.
                        maxLength: 63
                        minLength: 1
                        nullable: true
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                required:
                - tokenSecretRef
                type: object
              values:
                additionalProperties:
                  type: string
                description: Text for overrides, which read it as `${cluster.values.KEY}`.
                maxProperties: 256
                type: object
              windows:
                description: >-
                  When a batch of any rollout may start on this member. An object without
                  `spec.rollout` does not wait.
                items:
                  description: >-
                    A time that comes again and again. A batch starts only within some window, if
                    there are any, and outside every freeze.
                  properties:
                    deny:
                      description: Makes it a freeze.
                      type: boolean
                    duration:
                      description: How long it lasts, such as `4h`.
                      maxLength: 32
                      pattern: ^([0-9]+(s|m|h))+$
                      type: string
                    schedule:
                      description: >-
                        When it starts, as the five fields of a crontab. `0 22 * * 6` is each Saturday
                        at 22:00.
                      maxLength: 128
                      minLength: 1
                      type: string
                    timeZone:
                      description: The zone of the schedule, such as `Europe/Berlin`. Defaults to UTC.
                      maxLength: 64
                      minLength: 1
                      nullable: true
                      type: string
                  required:
                  - duration
                  - schedule
                  type: object
                maxItems: 16
                type: array
            type: object
            x-kubernetes-validations:
            - message: give exactly one of kubeconfigSecretRef and clusterProfileRef, or else tunnel
              rule: "[has(self.kubeconfigSecretRef), has(self.clusterProfileRef), has(self.tunnel)].exists_one(given, given)"
            - message: "a relay uses its own credential: remove credentialProvider"
              rule: "!has(self.tunnel) || !has(self.credentialProvider)"
            - message: "namespaceTemplate cannot change, since the copies would be left behind: let the member leave, and join it again"
              rule: "has(self.namespaceTemplate) ? has(oldSelf.namespaceTemplate) && self.namespaceTemplate == oldSelf.namespaceTemplate : !has(oldSelf.namespaceTemplate)"
          status:
            default:
              observedGeneration: -1
            description: What the operator last saw of the member.
            nullable: true
            properties:
              capacity:
                description: >-
                  The member's nodes in sum, while some object is placed `byCapacity`. It changes
                  at most once a minute.
                nullable: true
                properties:
                  allocatable:
                    additionalProperties:
                      type: string
                    description: What they offer to pods.
                    type: object
                  nodes:
                    description: How many nodes it has, whether or not they take pods.
                    format: int32
                    type: integer
                  requested:
                    additionalProperties:
                      type: string
                    description: What the pods on them request.
                    type: object
                required:
                - nodes
                type: object
              clusterID:
                description: The UID of the member's kube-system namespace, which pins its identity.
                nullable: true
                type: string
              conditions:
                description: "`Ready` says whether the member answers its health probe. `ProfilePublished` is there when ClusterProfiles are published."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              kubernetesVersion:
                description: The version that the member's API server reports.
                nullable: true
                type: string
              observedGeneration:
                default: 0
                description: The generation that this status describes; -1 until the operator has looked.
                format: int64
                type: integer
              secretVersion:
                description: >-
                  The resource version of the member's Secret that `Ready` speaks of. With a
                  tunnel, it changes only once a relay has shown that Secret's `token`.
                nullable: true
                type: string
            type: object
            x-kubernetes-map-type: atomic
        required:
        - spec
        title: MemberCluster
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: federatedobjects.fleetsync.dev
spec:
  group: fleetsync.dev
  names:
    categories:
    - fleetsync
    kind: FederatedObject
    plural: federatedobjects
    shortNames:
    - fo
    singular: federatedobject
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.summary.selected
      name: Selected
      type: integer
    - jsonPath: .status.summary.applied
      name: Applied
      type: integer
    - jsonPath: .status.summary.available
      name: Available
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: Resources of one namespace, and the member clusters that get them.
        properties:
          spec:
            description: What goes where.
            properties:
              apply:
                description: How copies are written, and how they live with the member's own controllers.
                properties:
                  adopt:
                    description: "Whether to take over a resource that exists without fleetsync's marks: `Never`, the default, `IfNoDiff`, `Always`, or `KubeFed` for only the copies that KubeFed manages."
                    enum:
                    - Never
                    - IfNoDiff
                    - Always
                    - KubeFed
                    type: string
                  ignore:
                    description: Fields that are set when a copy is created, and are the member's from then on.
                    items:
                      properties:
                        paths:
                          description: JSON Pointers into the manifest, such as `/spec/replicas`.
                          items:
                            maxLength: 1024
                            pattern: ^/
                            type: string
                          maxItems: 100
                          minItems: 1
                          type: array
                        target:
                          description: The resources; absent, all of them.
                          minProperties: 1
                          nullable: true
                          properties:
                            group:
                              description: The API group; `""` is the core group.
                              maxLength: 253
                              nullable: true
                              type: string
                            kind:
                              description: The kind, such as `Deployment`.
                              maxLength: 63
                              minLength: 1
                              nullable: true
                              type: string
                            name:
                              description: The name.
                              maxLength: 253
                              minLength: 1
                              nullable: true
                              type: string
                            namespace:
                              description: The namespace.
                              maxLength: 63
                              minLength: 1
                              nullable: true
                              type: string
                          type: object
                      required:
                      - paths
                      type: object
                    maxItems: 100
                    type: array
                  mode:
                    description: "`Enforce`, the default, pushes edits and repairs drift. `ReportDrift` pushes edits and only reports drift. `ReportDiff` never writes. `CreateOnly` never changes what exists."
                    enum:
                    - Enforce
                    - ReportDrift
                    - ReportDiff
                    - CreateOnly
                    type: string
                  recreate:
                    description: Resources that may be deleted and created again when an immutable field changes.
                    items:
                      description: Picks resources. Every field that is given must match.
                      minProperties: 1
                      properties:
                        group:
                          description: The API group; `""` is the core group.
                          maxLength: 253
                          nullable: true
                          type: string
                        kind:
                          description: The kind, such as `Deployment`.
                          maxLength: 63
                          minLength: 1
                          nullable: true
                          type: string
                        name:
                          description: The name.
                          maxLength: 253
                          minLength: 1
                          nullable: true
                          type: string
                        namespace:
                          description: The namespace.
                          maxLength: 63
                          minLength: 1
                          nullable: true
                          type: string
                      type: object
                    maxItems: 100
                    type: array
                  serviceAccountName:
                    description: >-
                      The service account on the member to act as, in this object's namespace. A
                      ClusterFederatedObject writes NAMESPACE/NAME.
                    maxLength: 317
                    nullable: true
                    pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?/)?[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                type: object
              approvals:
                description: The ids of held removals, and of stages as STAGE@REVISION, that may go ahead.
                items:
                  maxLength: 128
                  type: string
                maxItems: 100
                type: array
              approvedBy:
                additionalProperties:
                  type: string
                description: >-
                  For each id in `approvals`, the user who gave it. `fleetsync approve` fills it
                  in, and the approvers' policy checks it.
                maxProperties: 100
                type: object
              charts:
                description: >-
                  Helm charts, which are rendered for each cluster. A manifest stands in for a
                  chart's resource of the same name.
                items:
                  description: A Helm chart, and the values to render it with.
                  properties:
                    chart:
                      description: The chart's name in the repository.
                      maxLength: 253
                      minLength: 1
                      type: string
                    digest:
                      description: >-
                        The SHA-256 of the chart's archive, or of its manifest in a registry. Any other
                        content is refused.
                      nullable: true
                      pattern: ^sha256:[0-9a-f]{64}$
                      type: string
                    name:
                      description: The name of the release.
                      maxLength: 53
                      minLength: 1
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    namespace:
                      description: The release's namespace, in a ClusterFederatedObject.
                      maxLength: 63
                      minLength: 1
                      nullable: true
                      type: string
                    plainHTTP:
                      description: Reaches an `oci://` registry without TLS.
                      type: boolean
                    repository:
                      description: Such as `https://charts.example.com` or `oci://registry.example.com/charts`.
                      maxLength: 1024
                      pattern: ^(https?|oci)://
                      type: string
                    secretRef:
                      description: A Secret on the hub with `username` and `password`, or `ca.crt`, or all three.
                      nullable: true
                      properties:
                        name:
                          description: The Secret's name.
                          maxLength: 253
                          minLength: 1
                          type: string
                        namespace:
                          description: For a ClusterFederatedObject. Defaults to the operator's namespace.
                          maxLength: 63
                          minLength: 1
                          nullable: true
                          type: string
                      required:
                      - name
                      type: object
                    values:
                      description: "Values, on top of those of `valuesFrom`. Variables in them are expanded, and `{$patch: delete}` removes a default."
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    valuesFrom:
                      description: Files of values on the hub. A later one wins.
                      items:
                        properties:
                          key:
                            description: The key that holds the YAML. Defaults to `values.yaml`.
                            maxLength: 253
                            minLength: 1
                            nullable: true
                            type: string
                          kind:
                            description: "`ConfigMap` or `Secret`."
                            enum:
                            - ConfigMap
                            - Secret
                            type: string
                          name:
                            description: Its name, in which the `${cluster.…}` variables are expanded.
                            maxLength: 1024
                            minLength: 1
                            type: string
                          namespace:
                            description: For a ClusterFederatedObject. Defaults to the operator's namespace.
                            maxLength: 63
                            minLength: 1
                            nullable: true
                            type: string
                          optional:
                            description: Goes on without it if it, or its key, is missing.
                            type: boolean
                        required:
                        - kind
                        - name
                        type: object
                      maxItems: 16
                      type: array
                    version:
                      description: One exact version, such as `4.15.1`.
                      maxLength: 128
                      minLength: 1
                      type: string
                  required:
                  - chart
                  - name
                  - repository
                  - version
                  type: object
                maxItems: 32
                minItems: 1
                type: array
              deletion:
                description: "What happens to a copy that is no longer wanted: its manifest is dropped, its cluster is deselected or this object is deleted."
                properties:
                  alsoDelete:
                    description: >-
                      Resources to delete although their kind is kept by default, or they were
                      adopted. `keep` wins over this.
                    items:
                      description: Picks resources. Every field that is given must match.
                      minProperties: 1
                      properties:
                        group:
                          description: The API group; `""` is the core group.
                          maxLength: 253
                          nullable: true
                          type: string
                        kind:
                          description: The kind, such as `Deployment`.
                          maxLength: 63
                          minLength: 1
                          nullable: true
                          type: string
                        name:
                          description: The name.
                          maxLength: 253
                          minLength: 1
                          nullable: true
                          type: string
                        namespace:
                          description: The namespace.
                          maxLength: 63
                          minLength: 1
                          nullable: true
                          type: string
                      type: object
                    maxItems: 100
                    type: array
                  gracePeriodSeconds:
                    description: Passed to the member with each delete.
                    format: int32
                    minimum: 0.0
                    nullable: true
                    type: integer
                  keep:
                    description: >-
                      Resources that are never deleted. Namespaces, CRDs, PersistentVolumeClaims and
                      PersistentVolumes are kept without being listed.
                    items:
                      description: Picks resources. Every field that is given must match.
                      minProperties: 1
                      properties:
                        group:
                          description: The API group; `""` is the core group.
                          maxLength: 253
                          nullable: true
                          type: string
                        kind:
                          description: The kind, such as `Deployment`.
                          maxLength: 63
                          minLength: 1
                          nullable: true
                          type: string
                        name:
                          description: The name.
                          maxLength: 253
                          minLength: 1
                          nullable: true
                          type: string
                        namespace:
                          description: The namespace.
                          maxLength: 63
                          minLength: 1
                          nullable: true
                          type: string
                      type: object
                    maxItems: 100
                    type: array
                  policy:
                    description: "`Delete`, the default, deletes the copy. `Orphan` strips fleetsync's marks and leaves it, and does not wait for a member that is down."
                    enum:
                    - Delete
                    - Orphan
                    type: string
                  propagationPolicy:
                    description: "Passed to the member with each delete: `Background`, the default, `Foreground` or `Orphan`."
                    enum:
                    - Background
                    - Foreground
                    - Orphan
                    type: string
                  skipHooks:
                    description: >-
                      Removes a release without its delete hooks. It can be set while a deletion
                      waits for them.
                    type: boolean
                type: object
              dependsOn:
                description: >-
                  Objects that must be Available on a cluster before a new revision of this one
                  goes there.
                items:
                  properties:
                    kind:
                      description: Defaults to this object's kind.
                      enum:
                      - FederatedObject
                      - ClusterFederatedObject
                      - null
                      nullable: true
                      type: string
                    name:
                      description: The federated object's name.
                      maxLength: 253
                      minLength: 1
                      type: string
                    namespace:
                      description: For a ClusterFederatedObject that depends on a FederatedObject.
                      maxLength: 63
                      minLength: 1
                      nullable: true
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 100
                type: array
              feedback:
                description: Values to copy from each cluster into `status.clusters[].feedback`.
                items:
                  properties:
                    name:
                      description: The key in `status.clusters[].feedback`.
                      maxLength: 63
                      minLength: 1
                      type: string
                    path:
                      description: A JSON Pointer under `/status`.
                      maxLength: 1024
                      pattern: ^/status(/|$)
                      type: string
                    target:
                      description: The resource. If several match, the first that has the value gives it.
                      minProperties: 1
                      properties:
                        group:
                          description: The API group; `""` is the core group.
                          maxLength: 253
                          nullable: true
                          type: string
                        kind:
                          description: The kind, such as `Deployment`.
                          maxLength: 63
                          minLength: 1
                          nullable: true
                          type: string
                        name:
                          description: The name.
                          maxLength: 253
                          minLength: 1
                          nullable: true
                          type: string
                        namespace:
                          description: The namespace.
                          maxLength: 63
                          minLength: 1
                          nullable: true
                          type: string
                      type: object
                  required:
                  - name
                  - path
                  - target
                  type: object
                maxItems: 20
                type: array
              health:
                description: When a copy counts as available or failed.
                items:
                  description: >-
                    Replaces the built-in rule. The expressions are CEL over a copy's `status`,
                    `spec` and `metadata`.
                  properties:
                    failed:
                      description: True when the copy has failed. It is checked first.
                      maxLength: 1024
                      minLength: 1
                      nullable: true
                      type: string
                    healthy:
                      description: True when the copy is available.
                      maxLength: 1024
                      minLength: 1
                      type: string
                    target:
                      description: The resources. The first rule that matches one counts.
                      minProperties: 1
                      properties:
                        group:
                          description: The API group; `""` is the core group.
                          maxLength: 253
                          nullable: true
                          type: string
                        kind:
                          description: The kind, such as `Deployment`.
                          maxLength: 63
                          minLength: 1
                          nullable: true
                          type: string
                        name:
                          description: The name.
                          maxLength: 253
                          minLength: 1
                          nullable: true
                          type: string
                        namespace:
                          description: The namespace.
                          maxLength: 63
                          minLength: 1
                          nullable: true
                          type: string
                      type: object
                  required:
                  - healthy
                  - target
                  type: object
                maxItems: 32
                type: array
              manifests:
                description: >-
                  Whole resources of any kind; the hub need not know the kind. One that is
                  dropped from this list is removed from the members.
                items:
                  type: object
                  x-kubernetes-embedded-resource: true
                  x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-validations:
                  - message: a manifest needs metadata.name
                    rule: has(self.metadata) && has(self.metadata.name) && self.metadata.name != ''
                maxItems: 1000
                type: array
              overrides:
                description: Per-cluster changes to the manifests, applied in order.
                items:
                  description: >-
                    One change, for the clusters that `clusters` or `selector` picks; with neither,
                    for all. In it, `${cluster.name}`, `${cluster.labels.KEY}`,
                    `${cluster.values.KEY}` and `${vars.AS.KEY}` are expanded.
                  properties:
                    chart:
                      description: The release that `values` are for. It may be left out if there is one chart.
                      maxLength: 53
                      minLength: 1
                      nullable: true
                      type: string
                    clusters:
                      description: Members by name.
                      items:
                        maxLength: 253
                        minLength: 1
                        type: string
                      maxItems: 5000
                      nullable: true
                      type: array
                    jsonPatch:
                      description: JSON Patch (RFC 6902) operations.
                      items:
                        properties:
                          from:
                            description: The JSON Pointer that `move` and `copy` read.
                            maxLength: 1024
                            nullable: true
                            pattern: ^/
                            type: string
                          op:
                            description: The operation.
                            enum:
                            - add
                            - remove
                            - replace
                            - move
                            - copy
                            - test
                            type: string
                          path:
                            description: A JSON Pointer, such as `/spec/replicas`. In a key, write `~1` for `/`.
                            maxLength: 1024
                            pattern: ^/
                            type: string
                          value:
                            description: The value for `add`, `replace` and `test`.
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                        required:
                        - op
                        - path
                        type: object
                        x-kubernetes-validations:
                        - message: move and copy need from, and only they take it
                          rule: has(self.from) == (self.op == 'move' || self.op == 'copy')
                      maxItems: 100
                      minItems: 1
                      nullable: true
                      type: array
                    merge:
                      description: "A merge patch (RFC 7386), except that lists of named items merge by name. `{$patch: delete}` removes a key, as null does."
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    omit:
                      description: Leaves the manifests out on these clusters.
                      nullable: true
                      type: boolean
                    rename:
                      description: >-
                        The name that the target has on these clusters. References to it are not
                        changed.
                      maxLength: 1024
                      minLength: 1
                      nullable: true
                      type: string
                    selector:
                      description: Members by label.
                      nullable: true
                      properties:
                        matchExpressions:
                          description: Requirements on the labels.
                          items:
                            properties:
                              key:
                                description: The label's key.
                                maxLength: 317
                                minLength: 1
                                type: string
                              operator:
                                description: How the label relates to `values`.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: The values for `In` and `NotIn`.
                                items:
                                  maxLength: 63
                                  type: string
                                maxItems: 1000
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - message: In and NotIn need values; Exists and DoesNotExist take none
                              rule: >-
                                (self.operator == 'In' || self.operator == 'NotIn') == (has(self.values) &&
                                size(self.values) > 0)
                          maxItems: 64
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: Labels that must be there, with these values.
                          maxProperties: 64
                          type: object
                      type: object
                      x-kubernetes-validations:
                      - message: "an empty selector is refused: give matchLabels or matchExpressions, or say `all: true` in a placement"
                        rule: >-
                          (has(self.matchLabels) && size(self.matchLabels) > 0) ||
                          (has(self.matchExpressions) && size(self.matchExpressions) > 0)
                    target:
                      description: >-
                        The manifests to change; absent, all of them. A target that matches none is an
                        error.
                      minProperties: 1
                      nullable: true
                      properties:
                        group:
                          description: The API group; `""` is the core group.
                          maxLength: 253
                          nullable: true
                          type: string
                        kind:
                          description: The kind, such as `Deployment`.
                          maxLength: 63
                          minLength: 1
                          nullable: true
                          type: string
                        name:
                          description: The name.
                          maxLength: 253
                          minLength: 1
                          nullable: true
                          type: string
                        namespace:
                          description: The namespace.
                          maxLength: 63
                          minLength: 1
                          nullable: true
                          type: string
                      type: object
                    values:
                      description: Chart values, on top of the chart's `values`.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                  type: object
                  x-kubernetes-validations:
                  - message: give clusters or selector, not both
                    rule: "!(has(self.clusters) && has(self.selector))"
                  - message: give exactly one of jsonPatch, merge and omit, or else rename or values
                    rule: "(has(self.jsonPatch) ? 1 : 0) + (has(self.merge) ? 1 : 0) + (has(self.omit) ? 1 : 0) + (has(self.rename) ? 1 : 0) + (has(self.values) ? 1 : 0) == 1"
                maxItems: 1000
                type: array
              placement:
                description: >-
                  The clusters that get the resources. Give exactly one of `all`, `clusters` and
                  `selector`.
                properties:
                  addFirst:
                    description: >-
                      Shrinks or evicts only once the growth elsewhere is Available. Defaults to true
                      with `failover` or `byCapacity`.
                    nullable: true
                    type: boolean
                  all:
                    description: Every member, including those that join later. Can only be true.
                    nullable: true
                    type: boolean
                  byCapacity:
                    description: >-
                      Picks and divides by what fits on the members' nodes, and moves replicas that
                      stay unschedulable.
                    nullable: true
                    properties:
                      pendingFor:
                        description: >-
                          How long a replica may be unschedulable before it moves to another member.
                          Defaults to `2m`.
                        maxLength: 32
                        nullable: true
                        pattern: ^([0-9]+(s|m|h))+$
                        type: string
                    type: object
                  clusters:
                    description: Members by name. An empty list is no cluster.
                    items:
                      maxLength: 253
                      minLength: 1
                      type: string
                    maxItems: 5000
                    nullable: true
                    type: array
                  divideReplicas:
                    description: >-
                      Divides each workload's `spec.replicas` among the clusters. Absent, each gets
                      the full count.
                    items:
                      properties:
                        max:
                          description: The most.
                          format: int32
                          minimum: 0.0
                          nullable: true
                          type: integer
                        min:
                          description: The fewest replicas that each gets.
                          format: int32
                          minimum: 0.0
                          nullable: true
                          type: integer
                        selector:
                          description: The clusters; absent, all. The first entry that matches a cluster counts.
                          nullable: true
                          properties:
                            matchExpressions:
                              description: Requirements on the labels.
                              items:
                                properties:
                                  key:
                                    description: The label's key.
                                    maxLength: 317
                                    minLength: 1
                                    type: string
                                  operator:
                                    description: How the label relates to `values`.
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    description: The values for `In` and `NotIn`.
                                    items:
                                      maxLength: 63
                                      type: string
                                    maxItems: 1000
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                                x-kubernetes-validations:
                                - message: In and NotIn need values; Exists and DoesNotExist take none
                                  rule: >-
                                    (self.operator == 'In' || self.operator == 'NotIn') == (has(self.values) &&
                                    size(self.values) > 0)
                              maxItems: 64
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: Labels that must be there, with these values.
                              maxProperties: 64
                              type: object
                          type: object
                          x-kubernetes-validations:
                          - message: "an empty selector is refused: give matchLabels or matchExpressions, or say `all: true` in a placement"
                            rule: >-
                              (has(self.matchLabels) && size(self.matchLabels) > 0) ||
                              (has(self.matchExpressions) && size(self.matchExpressions) > 0)
                        weight:
                          description: Each such cluster's weight. Defaults to 1.
                          format: int32
                          maximum: 1000000.0
                          minimum: 0.0
                          nullable: true
                          type: integer
                      type: object
                    maxItems: 100
                    type: array
                  failover:
                    description: >-
                      Gives the pick or the share of a member that stays down to others. Absent,
                      health never moves anything.
                    nullable: true
                    properties:
                      after:
                        description: >-
                          How long a member may be unreachable or unhealthy before it is replaced, such
                          as `5m`.
                        maxLength: 32
                        pattern: ^([0-9]+(s|m|h))+$
                        type: string
                    required:
                    - after
                    type: object
                  pick:
                    description: >-
                      Takes only some of the clusters that match. A cluster that is picked stays
                      picked while it matches.
                    nullable: true
                    properties:
                      count:
                        description: How many clusters.
                        format: int32
                        maximum: 5000.0
                        minimum: 1.0
                        type: integer
                      prefer:
                        description: Among equals, the member with the highest sum of weights is picked.
                        items:
                          properties:
                            selector:
                              description: The members that get the weight.
                              properties:
                                matchExpressions:
                                  description: Requirements on the labels.
                                  items:
                                    properties:
                                      key:
                                        description: The label's key.
                                        maxLength: 317
                                        minLength: 1
                                        type: string
                                      operator:
                                        description: How the label relates to `values`.
                                        enum:
                                        - In
                                        - NotIn
                                        - Exists
                                        - DoesNotExist
                                        type: string
                                      values:
                                        description: The values for `In` and `NotIn`.
                                        items:
                                          maxLength: 63
                                          type: string
                                        maxItems: 1000
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                    x-kubernetes-validations:
                                    - message: In and NotIn need values; Exists and DoesNotExist take none
                                      rule: >-
                                        (self.operator == 'In' || self.operator == 'NotIn') == (has(self.values) &&
                                        size(self.values) > 0)
                                  maxItems: 64
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  description: Labels that must be there, with these values.
                                  maxProperties: 64
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: "an empty selector is refused: give matchLabels or matchExpressions, or say `all: true` in a placement"
                                rule: >-
                                  (has(self.matchLabels) && size(self.matchLabels) > 0) ||
                                  (has(self.matchExpressions) && size(self.matchExpressions) > 0)
                            weight:
                              description: Negative to avoid.
                              format: int32
                              maximum: 100.0
                              minimum: -100.0
                              type: integer
                          required:
                          - selector
                          - weight
                          type: object
                        maxItems: 32
                        type: array
                      spreadBy:
                        description: >-
                          A label of the members. Picks are spread over its values, and a member without
                          it is left out.
                        maxLength: 317
                        minLength: 1
                        nullable: true
                        type: string
                    required:
                    - count
                    type: object
                  rebalance:
                    description: Any new text makes the picks and the shares afresh, once.
                    maxLength: 128
                    nullable: true
                    type: string
                  selector:
                    description: Members by label.
                    nullable: true
                    properties:
                      matchExpressions:
                        description: Requirements on the labels.
                        items:
                          properties:
                            key:
                              description: The label's key.
                              maxLength: 317
                              minLength: 1
                              type: string
                            operator:
                              description: How the label relates to `values`.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              description: The values for `In` and `NotIn`.
                              items:
                                maxLength: 63
                                type: string
                              maxItems: 1000
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations:
                          - message: In and NotIn need values; Exists and DoesNotExist take none
                            rule: >-
                              (self.operator == 'In' || self.operator == 'NotIn') == (has(self.values) &&
                              size(self.values) > 0)
                        maxItems: 64
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        description: Labels that must be there, with these values.
                        maxProperties: 64
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: "an empty selector is refused: give matchLabels or matchExpressions, or say `all: true` in a placement"
                      rule: >-
                        (has(self.matchLabels) && size(self.matchLabels) > 0) ||
                        (has(self.matchExpressions) && size(self.matchExpressions) > 0)
                  tolerations:
                    description: The taints that do not keep this object off a member.
                    items:
                      properties:
                        effect:
                          description: Only taints with this effect; absent, both.
                          enum:
                          - NoSchedule
                          - NoExecute
                          - null
                          nullable: true
                          type: string
                        key:
                          description: The taint's key.
                          maxLength: 317
                          minLength: 1
                          type: string
                      required:
                      - key
                      type: object
                    maxItems: 64
                    type: array
                type: object
                x-kubernetes-validations:
                - message: failover needs pick, which chooses the replacement, or divideReplicas
                  rule: "!has(self.failover) || has(self.pick) || has(self.divideReplicas)"
                - message: give exactly one of all, clusters and selector
                  rule: "(has(self.all) ? 1 : 0) + (has(self.clusters) ? 1 : 0) + (has(self.selector) ? 1 : 0) == 1"
                - message: "all can only be true: for no cluster, say `clusters: []`"
                  rule: "!has(self.all) || self.all"
              rollout:
                description: >-
                  Sends a change out in stages and batches, gated on health. Absent, it goes
                  everywhere at once, and no history is kept.
                nullable: true
                properties:
                  maxUnavailable:
                    description: "How many clusters are updated at a time: a count, or a percentage of those selected. Defaults to 25%, and is at least 1."
                    nullable: true
                    x-kubernetes-int-or-string: true
                  onFailure:
                    description: "`Halt`, the default, leaves the clusters as they are. `Rollback` returns them to the last good revision."
                    enum:
                    - Halt
                    - Rollback
                    type: string
                  pin:
                    description: >-
                      Holds the fleet at this earlier revision, as long as the rest of the spec is
                      valid.
                    nullable: true
                    pattern: ^[0-9a-f]{8}$
                    type: string
                  stages:
                    description: >-
                      In order. A cluster belongs to the first that matches it, and the unmatched go
                      last.
                    items:
                      properties:
                        approval:
                          description: Whether it starts only once `approvals` has NAME@REVISION.
                          type: boolean
                        maxUnavailable:
                          description: "The size of this stage's batches: a count, or a percentage of its clusters. Defaults to the rollout's."
                          nullable: true
                          x-kubernetes-int-or-string: true
                        name:
                          description: The stage's name.
                          maxLength: 63
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                        selector:
                          description: Its clusters; absent, all that no earlier stage has.
                          nullable: true
                          properties:
                            matchExpressions:
                              description: Requirements on the labels.
                              items:
                                properties:
                                  key:
                                    description: The label's key.
                                    maxLength: 317
                                    minLength: 1
                                    type: string
                                  operator:
                                    description: How the label relates to `values`.
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    description: The values for `In` and `NotIn`.
                                    items:
                                      maxLength: 63
                                      type: string
                                    maxItems: 1000
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                                x-kubernetes-validations:
                                - message: In and NotIn need values; Exists and DoesNotExist take none
                                  rule: >-
                                    (self.operator == 'In' || self.operator == 'NotIn') == (has(self.values) &&
                                    size(self.values) > 0)
                              maxItems: 64
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: Labels that must be there, with these values.
                              maxProperties: 64
                              type: object
                          type: object
                          x-kubernetes-validations:
                          - message: "an empty selector is refused: give matchLabels or matchExpressions, or say `all: true` in a placement"
                            rule: >-
                              (has(self.matchLabels) && size(self.matchLabels) > 0) ||
                              (has(self.matchExpressions) && size(self.matchExpressions) > 0)
                        soak:
                          description: >-
                            How long its clusters must stay Available before the next stage starts, such as
                            10m.
                          maxLength: 32
                          nullable: true
                          pattern: ^([0-9]+(s|m|h))+$
                          type: string
                        windows:
                          description: When its batches may start. Absent, at any time.
                          items:
                            description: >-
                              A time that comes again and again. A batch starts only within some window, if
                              there are any, and outside every freeze.
                            properties:
                              deny:
                                description: Makes it a freeze.
                                type: boolean
                              duration:
                                description: How long it lasts, such as `4h`.
                                maxLength: 32
                                pattern: ^([0-9]+(s|m|h))+$
                                type: string
                              schedule:
                                description: >-
                                  When it starts, as the five fields of a crontab. `0 22 * * 6` is each Saturday
                                  at 22:00.
                                maxLength: 128
                                minLength: 1
                                type: string
                              timeZone:
                                description: The zone of the schedule, such as `Europe/Berlin`. Defaults to UTC.
                                maxLength: 64
                                minLength: 1
                                nullable: true
                                type: string
                            required:
                            - duration
                            - schedule
                            type: object
                          maxItems: 16
                          type: array
                      required:
                      - name
                      type: object
                    maxItems: 32
                    type: array
                  timeout:
                    description: How long an updated cluster may take to be Available. Defaults to 10m.
                    maxLength: 32
                    nullable: true
                    pattern: ^([0-9]+(s|m|h))+$
                    type: string
                type: object
              select:
                description: Ordinary resources on the hub, which are followed as they change.
                items:
                  description: "Resources on the hub: one by `name`, some by `selector`, or the `contentsOf` a namespace."
                  properties:
                    apiVersion:
                      description: Such as `apps/v1`.
                      maxLength: 317
                      minLength: 1
                      nullable: true
                      type: string
                    contentsOf:
                      description: Everything that a user put in this namespace.
                      maxLength: 63
                      minLength: 1
                      nullable: true
                      type: string
                    kind:
                      description: Such as `Deployment`.
                      maxLength: 63
                      minLength: 1
                      nullable: true
                      type: string
                    name:
                      description: One resource. While it is missing, nothing is changed on any member.
                      maxLength: 253
                      minLength: 1
                      nullable: true
                      type: string
                    namespace:
                      description: For a ClusterFederatedObject. Without it, a selector looks in every namespace.
                      maxLength: 63
                      minLength: 1
                      nullable: true
                      type: string
                    selector:
                      description: The resources of this kind with these labels.
                      nullable: true
                      properties:
                        matchExpressions:
                          description: Requirements on the labels.
                          items:
                            properties:
                              key:
                                description: The label's key.
                                maxLength: 317
                                minLength: 1
                                type: string
                              operator:
                                description: How the label relates to `values`.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: The values for `In` and `NotIn`.
                                items:
                                  maxLength: 63
                                  type: string
                                maxItems: 1000
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - message: In and NotIn need values; Exists and DoesNotExist take none
                              rule: >-
                                (self.operator == 'In' || self.operator == 'NotIn') == (has(self.values) &&
                                size(self.values) > 0)
                          maxItems: 64
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: Labels that must be there, with these values.
                          maxProperties: 64
                          type: object
                      type: object
                      x-kubernetes-validations:
                      - message: "an empty selector is refused: give matchLabels or matchExpressions, or say `all: true` in a placement"
                        rule: >-
                          (has(self.matchLabels) && size(self.matchLabels) > 0) ||
                          (has(self.matchExpressions) && size(self.matchExpressions) > 0)
                    withDependencies:
                      description: >-
                        Also takes the ConfigMaps, Secrets, service account and claims that these
                        resources refer to.
                      type: boolean
                  type: object
                  x-kubernetes-validations:
                  - message: give exactly one of name, selector and contentsOf
                    rule: "(has(self.name) ? 1 : 0) + (has(self.selector) ? 1 : 0) + (has(self.contentsOf) ? 1 : 0) == 1"
                  - message: name and selector need apiVersion and kind, and contentsOf takes neither
                    rule: >-
                      has(self.apiVersion) != has(self.contentsOf) && has(self.kind) !=
                      has(self.contentsOf)
                maxItems: 100
                minItems: 1
                type: array
              statusBack:
                description: "Writes the copies' status onto the selected resources: per cluster as an `Annotation`, or summed as their `Status`. Defaults to `None`."
                enum:
                - None
                - Annotation
                - Status
                type: string
              suspend:
                description: >-
                  Stops every write and delete on the members, deletion of this object included,
                  until it is unset.
                type: boolean
              suspendOn:
                description: Stops every write and delete for this object on these clusters.
                items:
                  maxLength: 253
                  minLength: 1
                  type: string
                maxItems: 5000
                type: array
              variablesFrom:
                description: >-
                  Secrets and ConfigMaps on the hub, chosen by cluster, whose keys overrides and
                  chart values can use.
                items:
                  description: A Secret or a ConfigMap on the hub, whose keys become `${vars.AS.KEY}`.
                  properties:
                    as:
                      description: The word that follows `vars.`.
                      maxLength: 63
                      minLength: 1
                      pattern: ^[-_A-Za-z0-9]+$
                      type: string
                    kind:
                      description: "`ConfigMap` or `Secret`. A Secret's values may go only into Secrets and chart values."
                      enum:
                      - ConfigMap
                      - Secret
                      type: string
                    name:
                      description: Its name, in which the `${cluster.…}` variables are expanded.
                      maxLength: 1024
                      minLength: 1
                      type: string
                    namespace:
                      description: For a ClusterFederatedObject. Defaults to the operator's namespace.
                      maxLength: 63
                      minLength: 1
                      nullable: true
                      type: string
                    optional:
                      description: Takes a missing one as empty, so that the variables' defaults count.
                      type: boolean
                  required:
                  - as
                  - kind
                  - name
                  type: object
                maxItems: 16
                type: array
            required:
            - placement
            type: object
            x-kubernetes-validations:
            - message: manifests is required, unless select is given, or charts
              rule: has(self.manifests) || has(self.select) || has(self.charts)
            - message: "a release cannot move to another namespace: remove it first, or give the new one another name"
              rule: "!has(self.charts) || !has(oldSelf.charts) || self.charts.all(now, oldSelf.charts.all(was, now.name != was.name || !has(now.__namespace__) || !has(was.__namespace__) || now.__namespace__ == was.__namespace__))"
          status:
            default:
              observedGeneration: -1
            description: How far the spec has reached the fleet.
            nullable: true
            properties:
              approvals:
                description: Who has approved what, the latest last.
                items:
                  properties:
                    id:
                      description: The id in `spec.approvals`.
                      type: string
                    time:
                      description: When the operator first saw it.
                      format: date-time
                      type: string
                    user:
                      description: Its entry in `spec.approvedBy`.
                      type: string
                  required:
                  - id
                  - time
                  - user
                  type: object
                type: array
              charts:
                description: The charts that are kept on the hub for this object, the latest last.
                items:
                  description: A chart that has been fetched, and is kept on the hub.
                  properties:
                    chart:
                      description: The chart's name.
                      type: string
                    digest:
                      description: What `spec.charts[].digest` would pin it with.
                      type: string
                    version:
                      description: Its version.
                      type: string
                  required:
                  - chart
                  - digest
                  - version
                  type: object
                type: array
              clusters:
                description: Every cluster that is selected or may still hold a copy.
                items:
                  properties:
                    feedback:
                      additionalProperties:
                        type: string
                      description: "The values that `spec.feedback` asks for: text as it is, and anything else as JSON."
                      type: object
                    inherited:
                      description: >-
                        Whether all that the object has here was handed over by another object, and is
                        not applied yet.
                      type: boolean
                    jobs:
                      description: The Jobs that have been started here.
                      items:
                        description: A Job that has been started on a cluster.
                        properties:
                          clusterID:
                            description: The start of the `clusterID` that it ran on. A rebuilt cluster runs it again.
                            nullable: true
                            type: string
                          content:
                            description: The digest of the content that ran. The same content is not run again.
                            type: string
                          outcome:
                            description: Started, Complete or Failed.
                            type: string
                          resource:
                            description: The Job.
                            properties:
                              group:
                                description: The API group; absent for the core group.
                                type: string
                              kind:
                                description: The kind, such as `Deployment`.
                                type: string
                              name:
                                description: The name.
                                type: string
                              namespace:
                                description: The namespace; absent for a cluster-scoped resource.
                                nullable: true
                                type: string
                            required:
                            - kind
                            - name
                            type: object
                        required:
                        - content
                        - outcome
                        - resource
                        type: object
                      type: array
                    message:
                      description: The cause in words.
                      nullable: true
                      type: string
                    name:
                      description: The MemberCluster's name.
                      type: string
                    only:
                      description: Resources of the inventory that can be on no other cluster.
                      items:
                        description: >-
                          A resource on a member. The API version is left out, so changing it prunes
                          nothing.
                        properties:
                          group:
                            description: The API group; absent for the core group.
                            type: string
                          kind:
                            description: The kind, such as `Deployment`.
                            type: string
                          name:
                            description: The name.
                            type: string
                          namespace:
                            description: The namespace; absent for a cluster-scoped resource.
                            nullable: true
                            type: string
                        required:
                        - kind
                        - name
                        type: object
                      type: array
                    picked:
                      description: >-
                        Whether `placement.pick` has chosen this cluster. One that stops matching stays
                        picked until its copies have gone.
                      type: boolean
                    reached:
                      description: >-
                        Whether fleetsync may have written to this cluster. Only a reached cluster can
                        hold up a removal.
                      type: boolean
                    reason:
                      description: The cause of the state, unless all is well.
                      nullable: true
                      type: string
                    releases:
                      description: The releases that have hooks, and how far those have got here.
                      items:
                        description: How far the hooks of one release have got with its latest change on a cluster.
                        properties:
                          clusterID:
                            description: The start of the `clusterID`. A rebuilt cluster gets a new install.
                            nullable: true
                            type: string
                          content:
                            description: A digest of the release's resources. The hooks run once for each.
                            type: string
                          failed:
                            description: The hook that has failed in that phase, as KIND/NAME.
                            nullable: true
                            type: string
                          name:
                            description: The release, or `*` for hooks in `spec.manifests`.
                            type: string
                          number:
                            description: Counts the changes on this cluster.
                            format: uint32
                            minimum: 0.0
                            type: integer
                          occasion:
                            description: Install, Upgrade, Rollback or Delete.
                            type: string
                          passed:
                            description: How many hooks of that phase are over, and are not looked at again.
                            format: uint32
                            minimum: 0.0
                            nullable: true
                            type: integer
                          phase:
                            description: >-
                              Pre while the hooks before the change run, Post for the change and the hooks
                              after it, and then Done.
                            type: string
                        required:
                        - content
                        - name
                        - number
                        - occasion
                        - phase
                        type: object
                      type: array
                    replicas:
                      description: >-
                        The replicas that it is given under `placement.divideReplicas`, over all
                        workloads.
                      format: int64
                      nullable: true
                      type: integer
                    revision:
                      description: The revision that was last applied here in full.
                      nullable: true
                      type: string
                    standIn:
                      description: >-
                        Whether it was picked in place of such a cluster, which gets its pick back if
                        it matches again by then.
                      type: boolean
                    state:
                      description: One of Pending, Applied, Available, Failed, Unreachable, Removing and Suspended.
                      type: string
                  required:
                  - name
                  - state
                  type: object
                type: array
              conditions:
                description: "`Ready`, `Reconciling` and `Stalled`, then one for each step of a delivery: `Scheduled`, `RolloutStarted`, `Overridden`, `Applied`, `Available`. `DiffReported`, `Drifted`, `StatusReturned` and `RemovalHeld` are there when they apply."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              diffed:
                description: "What an apply would change, where none is made: under `ReportDiff`, on a suspended member, or for a refused adoption."
                items:
                  properties:
                    clusters:
                      description: The clusters where it differs in this way.
                      items:
                        type: string
                      type: array
                    firstSeen:
                      description: When the field was first seen to differ.
                      format: date-time
                      type: string
                    hubValue:
                      description: >-
                        The value that the hub asks for, as JSON, unless it asks for none. A Secret's
                        is hidden.
                      nullable: true
                      type: string
                    manager:
                      description: The field manager that set the member's value.
                      nullable: true
                      type: string
                    memberValue:
                      description: The value on the member, as JSON, unless it has none. A Secret's is hidden.
                      nullable: true
                      type: string
                    moreClusters:
                      description: How many clusters `clusters` leaves out.
                      format: int32
                      type: integer
                    path:
                      description: A JSON Pointer to the field; `/` when the resource is missing.
                      type: string
                    resource:
                      description: The resource.
                      properties:
                        group:
                          description: The API group; absent for the core group.
                          type: string
                        kind:
                          description: The kind, such as `Deployment`.
                          type: string
                        name:
                          description: The name.
                          type: string
                        namespace:
                          description: The namespace; absent for a cluster-scoped resource.
                          nullable: true
                          type: string
                      required:
                      - kind
                      - name
                      type: object
                  required:
                  - clusters
                  - firstSeen
                  - path
                  - resource
                  type: object
                type: array
              drifted:
                description: Fields of our copies that were changed on a member, and have not been put back.
                items:
                  properties:
                    clusters:
                      description: The clusters where it differs in this way.
                      items:
                        type: string
                      type: array
                    firstSeen:
                      description: When the field was first seen to differ.
                      format: date-time
                      type: string
                    hubValue:
                      description: >-
                        The value that the hub asks for, as JSON, unless it asks for none. A Secret's
                        is hidden.
                      nullable: true
                      type: string
                    manager:
                      description: The field manager that set the member's value.
                      nullable: true
                      type: string
                    memberValue:
                      description: The value on the member, as JSON, unless it has none. A Secret's is hidden.
                      nullable: true
                      type: string
                    moreClusters:
                      description: How many clusters `clusters` leaves out.
                      format: int32
                      type: integer
                    path:
                      description: A JSON Pointer to the field; `/` when the resource is missing.
                      type: string
                    resource:
                      description: The resource.
                      properties:
                        group:
                          description: The API group; absent for the core group.
                          type: string
                        kind:
                          description: The kind, such as `Deployment`.
                          type: string
                        name:
                          description: The name.
                          type: string
                        namespace:
                          description: The namespace; absent for a cluster-scoped resource.
                          nullable: true
                          type: string
                      required:
                      - kind
                      - name
                      type: object
                  required:
                  - clusters
                  - firstSeen
                  - path
                  - resource
                  type: object
                type: array
              evictions:
                description: The clusters that are losing this object, or lost it lately.
                items:
                  properties:
                    cause:
                      description: >-
                        Displaced, or Explicit for a deletion or a dropped manifest under
                        `brake.deletions`.
                      type: string
                    cluster:
                      description: The cluster that loses the object.
                      type: string
                    id:
                      description: While it is held, the id to put in `approvals`.
                      nullable: true
                      type: string
                    outOf:
                      description: How many clusters held the object then.
                      format: int32
                      type: integer
                    released:
                      description: When the removal was allowed to start.
                      format: date-time
                      nullable: true
                      type: string
                    since:
                      description: When the eviction was first seen.
                      format: date-time
                      type: string
                    state:
                      description: Waiting, Held, Released or Done.
                      type: string
                  required:
                  - cause
                  - cluster
                  - outOf
                  - since
                  - state
                  type: object
                type: array
              failed:
                description: What could not be done, grouped by cause.
                items:
                  properties:
                    clusters:
                      description: The clusters where it happened.
                      items:
                        type: string
                      type: array
                    message:
                      description: The member's own error. For a Secret, only its reason and field paths.
                      type: string
                    moreClusters:
                      description: How many clusters `clusters` leaves out.
                      format: int32
                      type: integer
                    reason:
                      description: The kind of failure.
                      type: string
                    resource:
                      description: The resource, unless the failure concerns the whole cluster.
                      nullable: true
                      properties:
                        group:
                          description: The API group; absent for the core group.
                          type: string
                        kind:
                          description: The kind, such as `Deployment`.
                          type: string
                        name:
                          description: The name.
                          type: string
                        namespace:
                          description: The namespace; absent for a cluster-scoped resource.
                          nullable: true
                          type: string
                      required:
                      - kind
                      - name
                      type: object
                  required:
                  - clusters
                  - message
                  - reason
                  type: object
                type: array
              inventory:
                description: >-
                  Every resource that may exist on a reached cluster. It is stored before the
                  first write, and never truncated.
                items:
                  description: >-
                    A resource on a member. The API version is left out, so changing it prunes
                    nothing.
                  properties:
                    group:
                      description: The API group; absent for the core group.
                      type: string
                    kind:
                      description: The kind, such as `Deployment`.
                      type: string
                    name:
                      description: The name.
                      type: string
                    namespace:
                      description: The namespace; absent for a cluster-scoped resource.
                      nullable: true
                      type: string
                  required:
                  - kind
                  - name
                  type: object
                type: array
              moreDiffed:
                description: How many groups `diffed` leaves out.
                format: int32
                type: integer
              moreDrifted:
                description: How many groups `drifted` leaves out.
                format: int32
                type: integer
              moreFailed:
                description: How many groups `failed` leaves out.
                format: int32
                type: integer
              observedGeneration:
                default: 0
                description: The generation that this status describes; -1 until the operator has looked.
                format: int64
                type: integer
              revision:
                description: "A hash of the content that is going out: the manifests, the charts, the selected resources, the sources of values and the overrides."
                nullable: true
                type: string
              rollout:
                description: The progress of `spec.rollout`.
                nullable: true
                properties:
                  assigned:
                    additionalProperties:
                      items:
                        type: string
                      type: array
                    description: >-
                      The clusters that are to hold each revision. It is stored before any of them is
                      written to.
                    type: object
                  awaits:
                    description: The id that would let it go on, if it is put in `approvals`.
                    nullable: true
                    type: string
                  failure:
                    description: Where and why the target failed.
                    nullable: true
                    properties:
                      cluster:
                        description: The cluster.
                        type: string
                      message:
                        description: The cause.
                        type: string
                      time:
                        description: When it failed.
                        format: date-time
                        type: string
                    required:
                    - cluster
                    - message
                    - time
                    type: object
                  history:
                    description: "The revisions that are kept, oldest first: the last ten, and any in use."
                    items:
                      properties:
                        ended:
                          description: >-
                            Halted or RolledBack, if that is how its rollout had ended when another
                            revision replaced it.
                          nullable: true
                          type: string
                        good:
                          description: Whether it has passed every stage.
                          type: boolean
                        revision:
                          description: The revision.
                          type: string
                        time:
                          description: When it last became the target.
                          format: date-time
                          type: string
                      required:
                      - revision
                      - time
                      type: object
                    type: array
                  lastGood:
                    description: The last revision that passed every stage.
                    nullable: true
                    type: string
                  message:
                    description: What it is doing or waiting for.
                    type: string
                  opensAt:
                    description: When the window that it waits for opens.
                    format: date-time
                    nullable: true
                    type: string
                  phase:
                    description: >-
                      Progressing, Soaking, AwaitingApproval, AwaitingWindow, Halted, RolledBack or
                      Complete.
                    type: string
                  soakingSince:
                    description: Since when the present stage has been soaking.
                    format: date-time
                    nullable: true
                    type: string
                  stages:
                    description: The stages, in order.
                    items:
                      properties:
                        available:
                          description: How many of those are Available.
                          format: int32
                          type: integer
                        clusters:
                          description: How many clusters it has.
                          format: int32
                          type: integer
                        name:
                          description: The stage's name; `*` for the clusters that match none.
                          type: string
                        passed:
                          description: Whether the target has passed it.
                          type: boolean
                        revision:
                          description: The revision that it has reached, which a new member of it gets.
                          nullable: true
                          type: string
                        updated:
                          description: How many of them have been given the target.
                          format: int32
                          type: integer
                      required:
                      - available
                      - clusters
                      - name
                      - updated
                      type: object
                    type: array
                  target:
                    description: The revision that is being rolled out.
                    type: string
                  waitingSince:
                    description: >-
                      Since when an updated cluster has not been Available. `timeout` counts from
                      here.
                    format: date-time
                    nullable: true
                    type: string
                required:
                - message
                - phase
                - target
                type: object
              scheduling:
                description: What `spec.placement` has decided, where that depends on earlier decisions.
                nullable: true
                properties:
                  basis:
                    description: >-
                      A hash of the placement. When it changes, `failedOver` and `passedOver` are
                      cleared.
                    type: string
                  divisions:
                    description: >-
                      The shares under `byCapacity`. During a rollout a workload has one entry for
                      each total.
                    items:
                      properties:
                        basis:
                          description: A hash of the placement that the shares were made for.
                          type: string
                        resource:
                          description: The workload.
                          properties:
                            group:
                              description: The API group; absent for the core group.
                              type: string
                            kind:
                              description: The kind, such as `Deployment`.
                              type: string
                            name:
                              description: The name.
                              type: string
                            namespace:
                              description: The namespace; absent for a cluster-scoped resource.
                              nullable: true
                              type: string
                          required:
                          - kind
                          - name
                          type: object
                        shares:
                          description: The clusters that have replicas.
                          items:
                            properties:
                              cluster:
                                description: The MemberCluster's name.
                                type: string
                              podShape:
                                description: >-
                                  A hash of the pod's requests and constraints. When it changes, the share is cut
                                  to what fits.
                                nullable: true
                                type: string
                              replicas:
                                description: Its share.
                                format: int64
                                type: integer
                              room:
                                description: How many replicas fitted there when the share last changed.
                                format: int64
                                nullable: true
                                type: integer
                            required:
                            - cluster
                            - replicas
                            type: object
                          type: array
                        total:
                          description: Its replicas over all clusters.
                          format: int64
                          type: integer
                      required:
                      - basis
                      - resource
                      - total
                      type: object
                    type: array
                  failedOver:
                    description: >-
                      Members whose share has gone to others under `failover`. They get replicas only
                      if no other can take them.
                    items:
                      type: string
                    type: array
                  given:
                    description: >-
                      The replicas that the clusters are told to run. Each count is stored here
                      before it is sent.
                    items:
                      properties:
                        growingFrom:
                          additionalProperties:
                            format: int64
                            type: integer
                          description: >-
                            The clusters whose growth a shrinking one has to wait for, with the replicas
                            that they had before.
                          type: object
                        replicas:
                          additionalProperties:
                            format: int64
                            type: integer
                          description: >-
                            By cluster, without those that have none. Under `addFirst` a cluster may have
                            more than its share.
                          type: object
                        resource:
                          description: The workload.
                          properties:
                            group:
                              description: The API group; absent for the core group.
                              type: string
                            kind:
                              description: The kind, such as `Deployment`.
                              type: string
                            name:
                              description: The name.
                              type: string
                            namespace:
                              description: The namespace; absent for a cluster-scoped resource.
                              nullable: true
                              type: string
                          required:
                          - kind
                          - name
                          type: object
                      required:
                      - resource
                      type: object
                    type: array
                  passedOver:
                    description: >-
                      Members where pods stayed unschedulable although they seemed to fit.
                      Unschedulable pods are not moved there.
                    items:
                      type: string
                    type: array
                  rebalance:
                    description: The last `placement.rebalance` that was carried out.
                    nullable: true
                    type: string
                required:
                - basis
                type: object
              serialOffset:
                description: >-
                  What is added to the generation to give the serial number that copies are
                  marked with.
                format: int64
                type: integer
              shard:
                description: The shard that works on the object; absent for the main one.
                nullable: true
                type: string
              sources:
                description: >-
                  The Secrets and ConfigMaps that its values come from. An edit of one leaves the
                  generation as it is.
                items:
                  description: A Secret or a ConfigMap that values were taken from.
                  properties:
                    kind:
                      description: "`ConfigMap` or `Secret`."
                      enum:
                      - ConfigMap
                      - Secret
                      type: string
                    name:
                      description: Its name.
                      type: string
                    namespace:
                      description: Absent for the operator's.
                      nullable: true
                      type: string
                    resourceVersion:
                      description: The version that this status speaks of; absent if it did not exist.
                      nullable: true
                      type: string
                  required:
                  - kind
                  - name
                  type: object
                type: array
              specRevision:
                description: >-
                  The hash of what the spec holds and selects now, if it differs from `revision`.
                  It does under a pin, and with selected Secrets under a rollout.
                nullable: true
                type: string
              summary:
                description: Counts of clusters.
                nullable: true
                properties:
                  applied:
                    description: Selected clusters that hold every resource as rendered.
                    format: int32
                    type: integer
                  available:
                    description: Selected clusters where every resource is also healthy.
                    format: int32
                    type: integer
                  failed:
                    description: Clusters where something failed.
                    format: int32
                    type: integer
                  selected:
                    description: Clusters that the placement selects.
                    format: int32
                    type: integer
                  unreachable:
                    description: Clusters that are not ready, so that nothing is known of them.
                    format: int32
                    type: integer
                required:
                - applied
                - available
                - failed
                - selected
                - unreachable
                type: object
            type: object
            x-kubernetes-map-type: atomic
        required:
        - spec
        title: FederatedObject
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusterfederatedobjects.fleetsync.dev
spec:
  group: fleetsync.dev
  names:
    categories:
    - fleetsync
    kind: ClusterFederatedObject
    plural: clusterfederatedobjects
    shortNames:
    - cfo
    singular: clusterfederatedobject
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.summary.selected
      name: Selected
      type: integer
    - jsonPath: .status.summary.applied
      name: Applied
      type: integer
    - jsonPath: .status.summary.available
      name: Available
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: Resources of any scope and namespace, and the member clusters that get them.
        properties:
          spec:
            description: What goes where.
            properties:
              apply:
                description: How copies are written, and how they live with the member's own controllers.
                properties:
                  adopt:
                    description: "Whether to take over a resource that exists without fleetsync's marks: `Never`, the default, `IfNoDiff`, `Always`, or `KubeFed` for only the copies that KubeFed manages."
                    enum:
                    - Never
                    - IfNoDiff
                    - Always
                    - KubeFed
                    type: string
                  ignore:
                    description: Fields that are set when a copy is created, and are the member's from then on.
                    items:
                      properties:
                        paths:
                          description: JSON Pointers into the manifest, such as `/spec/replicas`.
                          items:
                            maxLength: 1024
                            pattern: ^/
                            type: string
                          maxItems: 100
                          minItems: 1
                          type: array
                        target:
                          description: The resources; absent, all of them.
                          minProperties: 1
                          nullable: true
                          properties:
                            group:
                              description: The API group; `""` is the core group.
                              maxLength: 253
                              nullable: true
                              type: string
                            kind:
                              description: The kind, such as `Deployment`.
                              maxLength: 63
                              minLength: 1
                              nullable: true
                              type: string
                            name:
                              description: The name.
                              maxLength: 253
                              minLength: 1
                              nullable: true
                              type: string
                            namespace:
                              description: The namespace.
                              maxLength: 63
                              minLength: 1
                              nullable: true
                              type: string
                          type: object
                      required:
                      - paths
                      type: object
                    maxItems: 100
                    type: array
                  mode:
                    description: "`Enforce`, the default, pushes edits and repairs drift. `ReportDrift` pushes edits and only reports drift. `ReportDiff` never writes. `CreateOnly` never changes what exists."
                    enum:
                    - Enforce
                    - ReportDrift
                    - ReportDiff
                    - CreateOnly
                    type: string
                  recreate:
                    description: Resources that may be deleted and created again when an immutable field changes.
                    items:
                      description: Picks resources. Every field that is given must match.
                      minProperties: 1
                      properties:
                        group:
                          description: The API group; `""` is the core group.
                          maxLength: 253
                          nullable: true
                          type: string
                        kind:
                          description: The kind, such as `Deployment`.
                          maxLength: 63
                          minLength: 1
                          nullable: true
                          type: string
                        name:
                          description: The name.
                          maxLength: 253
                          minLength: 1
                          nullable: true
                          type: string
                        namespace:
                          description: The namespace.
                          maxLength: 63
                          minLength: 1
                          nullable: true
                          type: string
                      type: object
                    maxItems: 100
                    type: array
                  serviceAccountName:
                    description: >-
                      The service account on the member to act as, in this object's namespace. A
                      ClusterFederatedObject writes NAMESPACE/NAME.
                    maxLength: 317
                    nullable: true
                    pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?/)?[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                type: object
              approvals:
                description: The ids of held removals, and of stages as STAGE@REVISION, that may go ahead.
                items:
                  maxLength: 128
                  type: string
                maxItems: 100
                type: array
              approvedBy:
                additionalProperties:
                  type: string
                description: >-
                  For each id in `approvals`, the user who gave it. `fleetsync approve` fills it
                  in, and the approvers' policy checks it.
                maxProperties: 100
                type: object
              charts:
                description: >-
                  Helm charts, which are rendered for each cluster. A manifest stands in for a
                  chart's resource of the same name.
                items:
                  description: A Helm chart, and the values to render it with.
                  properties:
                    chart:
                      description: The chart's name in the repository.
                      maxLength: 253
                      minLength: 1
                      type: string
                    digest:
                      description: >-
                        The SHA-256 of the chart's archive, or of its manifest in a registry. Any other
                        content is refused.
                      nullable: true
                      pattern: ^sha256:[0-9a-f]{64}$
                      type: string
                    name:
                      description: The name of the release.
                      maxLength: 53
                      minLength: 1
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    namespace:
                      description: The release's namespace, in a ClusterFederatedObject.
                      maxLength: 63
                      minLength: 1
                      nullable: true
                      type: string
                    plainHTTP:
                      description: Reaches an `oci://` registry without TLS.
                      type: boolean
                    repository:
                      description: Such as `https://charts.example.com` or `oci://registry.example.com/charts`.
                      maxLength: 1024
                      pattern: ^(https?|oci)://
                      type: string
                    secretRef:
                      description: A Secret on the hub with `username` and `password`, or `ca.crt`, or all three.
                      nullable: true
                      properties:
                        name:
                          description: The Secret's name.
                          maxLength: 253
                          minLength: 1
                          type: string
                        namespace:
                          description: For a ClusterFederatedObject. Defaults to the operator's namespace.
                          maxLength: 63
                          minLength: 1
                          nullable: true
                          type: string
                      required:
                      - name
                      type: object
                    values:
                      description: "Values, on top of those of `valuesFrom`. Variables in them are expanded, and `{$patch: delete}` removes a default."
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    valuesFrom:
                      description: Files of values on the hub. A later one wins.
                      items:
                        properties:
                          key:
                            description: The key that holds the YAML. Defaults to `values.yaml`.
                            maxLength: 253
                            minLength: 1
                            nullable: true
                            type: string
                          kind:
                            description: "`ConfigMap` or `Secret`."
                            enum:
                            - ConfigMap
                            - Secret
                            type: string
                          name:
                            description: Its name, in which the `${cluster.…}` variables are expanded.
                            maxLength: 1024
                            minLength: 1
                            type: string
                          namespace:
                            description: For a ClusterFederatedObject. Defaults to the operator's namespace.
                            maxLength: 63
                            minLength: 1
                            nullable: true
                            type: string
                          optional:
                            description: Goes on without it if it, or its key, is missing.
                            type: boolean
                        required:
                        - kind
                        - name
                        type: object
                      maxItems: 16
                      type: array
                    version:
                      description: One exact version, such as `4.15.1`.
                      maxLength: 128
                      minLength: 1
                      type: string
                  required:
                  - chart
                  - name
                  - repository
                  - version
                  type: object
                maxItems: 32
                minItems: 1
                type: array
              deletion:
                description: "What happens to a copy that is no longer wanted: its manifest is dropped, its cluster is deselected or this object is deleted."
                properties:
                  alsoDelete:
                    description: >-
                      Resources to delete although their kind is kept by default, or they were
                      adopted. `keep` wins over this.
                    items:
                      description: Picks resources. Every field that is given must match.
                      minProperties: 1
                      properties:
                        group:
                          description: The API group; `""` is the core group.
                          maxLength: 253
                          nullable: true
                          type: string
                        kind:
                          description: The kind, such as `Deployment`.
                          maxLength: 63
                          minLength: 1
                          nullable: true
                          type: string
                        name:
                          description: The name.
                          maxLength: 253
                          minLength: 1
                          nullable: true
                          type: string
                        namespace:
                          description: The namespace.
                          maxLength: 63
                          minLength: 1
                          nullable: true
                          type: string
                      type: object
                    maxItems: 100
                    type: array
                  gracePeriodSeconds:
                    description: Passed to the member with each delete.
                    format: int32
                    minimum: 0.0
                    nullable: true
                    type: integer
                  keep:
                    description: >-
                      Resources that are never deleted. Namespaces, CRDs, PersistentVolumeClaims and
                      PersistentVolumes are kept without being listed.
                    items:
                      description: Picks resources. Every field that is given must match.
                      minProperties: 1
                      properties:
                        group:
                          description: The API group; `""` is the core group.
                          maxLength: 253
                          nullable: true
                          type: string
                        kind:
                          description: The kind, such as `Deployment`.
                          maxLength: 63
                          minLength: 1
                          nullable: true
                          type: string
                        name:
                          description: The name.
                          maxLength: 253
                          minLength: 1
                          nullable: true
                          type: string
                        namespace:
                          description: The namespace.
                          maxLength: 63
                          minLength: 1
                          nullable: true
                          type: string
                      type: object
                    maxItems: 100
                    type: array
                  policy:
                    description: "`Delete`, the default, deletes the copy. `Orphan` strips fleetsync's marks and leaves it, and does not wait for a member that is down."
                    enum:
                    - Delete
                    - Orphan
                    type: string
                  propagationPolicy:
                    description: "Passed to the member with each delete: `Background`, the default, `Foreground` or `Orphan`."
                    enum:
                    - Background
                    - Foreground
                    - Orphan
                    type: string
                  skipHooks:
                    description: >-
                      Removes a release without its delete hooks. It can be set while a deletion
                      waits for them.
                    type: boolean
                type: object
              dependsOn:
                description: >-
                  Objects that must be Available on a cluster before a new revision of this one
                  goes there.
                items:
                  properties:
                    kind:
                      description: Defaults to this object's kind.
                      enum:
                      - FederatedObject
                      - ClusterFederatedObject
                      - null
                      nullable: true
                      type: string
                    name:
                      description: The federated object's name.
                      maxLength: 253
                      minLength: 1
                      type: string
                    namespace:
                      description: For a ClusterFederatedObject that depends on a FederatedObject.
                      maxLength: 63
                      minLength: 1
                      nullable: true
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 100
                type: array
              feedback:
                description: Values to copy from each cluster into `status.clusters[].feedback`.
                items:
                  properties:
                    name:
                      description: The key in `status.clusters[].feedback`.
                      maxLength: 63
                      minLength: 1
                      type: string
                    path:
                      description: A JSON Pointer under `/status`.
                      maxLength: 1024
                      pattern: ^/status(/|$)
                      type: string
                    target:
                      description: The resource. If several match, the first that has the value gives it.
                      minProperties: 1
                      properties:
                        group:
                          description: The API group; `""` is the core group.
                          maxLength: 253
                          nullable: true
                          type: string
                        kind:
                          description: The kind, such as `Deployment`.
                          maxLength: 63
                          minLength: 1
                          nullable: true
                          type: string
                        name:
                          description: The name.
                          maxLength: 253
                          minLength: 1
                          nullable: true
                          type: string
                        namespace:
                          description: The namespace.
                          maxLength: 63
                          minLength: 1
                          nullable: true
                          type: string
                      type: object
                  required:
                  - name
                  - path
                  - target
                  type: object
                maxItems: 20
                type: array
              health:
                description: When a copy counts as available or failed.
                items:
                  description: >-
                    Replaces the built-in rule. The expressions are CEL over a copy's `status`,
                    `spec` and `metadata`.
                  properties:
                    failed:
                      description: True when the copy has failed. It is checked first.
                      maxLength: 1024
                      minLength: 1
                      nullable: true
                      type: string
                    healthy:
                      description: True when the copy is available.
                      maxLength: 1024
                      minLength: 1
                      type: string
                    target:
                      description: The resources. The first rule that matches one counts.
                      minProperties: 1
                      properties:
                        group:
                          description: The API group; `""` is the core group.
                          maxLength: 253
                          nullable: true
                          type: string
                        kind:
                          description: The kind, such as `Deployment`.
                          maxLength: 63
                          minLength: 1
                          nullable: true
                          type: string
                        name:
                          description: The name.
                          maxLength: 253
                          minLength: 1
                          nullable: true
                          type: string
                        namespace:
                          description: The namespace.
                          maxLength: 63
                          minLength: 1
                          nullable: true
                          type: string
                      type: object
                  required:
                  - healthy
                  - target
                  type: object
                maxItems: 32
                type: array
              manifests:
                description: >-
                  Whole resources of any kind; the hub need not know the kind. One that is
                  dropped from this list is removed from the members.
                items:
                  type: object
                  x-kubernetes-embedded-resource: true
                  x-kubernetes-preserve-unknown-fields: true
                  x-kubernetes-validations:
                  - message: a manifest needs metadata.name
                    rule: has(self.metadata) && has(self.metadata.name) && self.metadata.name != ''
                maxItems: 1000
                type: array
              overrides:
                description: Per-cluster changes to the manifests, applied in order.
                items:
                  description: >-
                    One change, for the clusters that `clusters` or `selector` picks; with neither,
                    for all. In it, `${cluster.name}`, `${cluster.labels.KEY}`,
                    `${cluster.values.KEY}` and `${vars.AS.KEY}` are expanded.
                  properties:
                    chart:
                      description: The release that `values` are for. It may be left out if there is one chart.
                      maxLength: 53
                      minLength: 1
                      nullable: true
                      type: string
                    clusters:
                      description: Members by name.
                      items:
                        maxLength: 253
                        minLength: 1
                        type: string
                      maxItems: 5000
                      nullable: true
                      type: array
                    jsonPatch:
                      description: JSON Patch (RFC 6902) operations.
                      items:
                        properties:
                          from:
                            description: The JSON Pointer that `move` and `copy` read.
                            maxLength: 1024
                            nullable: true
                            pattern: ^/
                            type: string
                          op:
                            description: The operation.
                            enum:
                            - add
                            - remove
                            - replace
                            - move
                            - copy
                            - test
                            type: string
                          path:
                            description: A JSON Pointer, such as `/spec/replicas`. In a key, write `~1` for `/`.
                            maxLength: 1024
                            pattern: ^/
                            type: string
                          value:
                            description: The value for `add`, `replace` and `test`.
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                        required:
                        - op
                        - path
                        type: object
                        x-kubernetes-validations:
                        - message: move and copy need from, and only they take it
                          rule: has(self.from) == (self.op == 'move' || self.op == 'copy')
                      maxItems: 100
                      minItems: 1
                      nullable: true
                      type: array
                    merge:
                      description: "A merge patch (RFC 7386), except that lists of named items merge by name. `{$patch: delete}` removes a key, as null does."
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    omit:
                      description: Leaves the manifests out on these clusters.
                      nullable: true
                      type: boolean
                    rename:
                      description: >-
                        The name that the target has on these clusters. References to it are not
                        changed.
                      maxLength: 1024
                      minLength: 1
                      nullable: true
                      type: string
                    selector:
                      description: Members by label.
                      nullable: true
                      properties:
                        matchExpressions:
                          description: Requirements on the labels.
                          items:
                            properties:
                              key:
                                description: The label's key.
                                maxLength: 317
                                minLength: 1
                                type: string
                              operator:
                                description: How the label relates to `values`.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: The values for `In` and `NotIn`.
                                items:
                                  maxLength: 63
                                  type: string
                                maxItems: 1000
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - message: In and NotIn need values; Exists and DoesNotExist take none
                              rule: >-
                                (self.operator == 'In' || self.operator == 'NotIn') == (has(self.values) &&
                                size(self.values) > 0)
                          maxItems: 64
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: Labels that must be there, with these values.
                          maxProperties: 64
                          type: object
                      type: object
                      x-kubernetes-validations:
                      - message: "an empty selector is refused: give matchLabels or matchExpressions, or say `all: true` in a placement"
                        rule: >-
                          (has(self.matchLabels) && size(self.matchLabels) > 0) ||
                          (has(self.matchExpressions) && size(self.matchExpressions) > 0)
                    target:
                      description: >-
                        The manifests to change; absent, all of them. A target that matches none is an
                        error.
                      minProperties: 1
                      nullable: true
                      properties:
                        group:
                          description: The API group; `""` is the core group.
                          maxLength: 253
                          nullable: true
                          type: string
                        kind:
                          description: The kind, such as `Deployment`.
                          maxLength: 63
                          minLength: 1
                          nullable: true
                          type: string
                        name:
                          description: The name.
                          maxLength: 253
                          minLength: 1
                          nullable: true
                          type: string
                        namespace:
                          description: The namespace.
                          maxLength: 63
                          minLength: 1
                          nullable: true
                          type: string
                      type: object
                    values:
                      description: Chart values, on top of the chart's `values`.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                  type: object
                  x-kubernetes-validations:
                  - message: give clusters or selector, not both
                    rule: "!(has(self.clusters) && has(self.selector))"
                  - message: give exactly one of jsonPatch, merge and omit, or else rename or values
                    rule: "(has(self.jsonPatch) ? 1 : 0) + (has(self.merge) ? 1 : 0) + (has(self.omit) ? 1 : 0) + (has(self.rename) ? 1 : 0) + (has(self.values) ? 1 : 0) == 1"
                maxItems: 1000
                type: array
              placement:
                description: >-
                  The clusters that get the resources. Give exactly one of `all`, `clusters` and
                  `selector`.
                properties:
                  addFirst:
                    description: >-
                      Shrinks or evicts only once the growth elsewhere is Available. Defaults to true
                      with `failover` or `byCapacity`.
                    nullable: true
                    type: boolean
                  all:
                    description: Every member, including those that join later. Can only be true.
                    nullable: true
                    type: boolean
                  byCapacity:
                    description: >-
                      Picks and divides by what fits on the members' nodes, and moves replicas that
                      stay unschedulable.
                    nullable: true
                    properties:
                      pendingFor:
                        description: >-
                          How long a replica may be unschedulable before it moves to another member.
                          Defaults to `2m`.
                        maxLength: 32
                        nullable: true
                        pattern: ^([0-9]+(s|m|h))+$
                        type: string
                    type: object
                  clusters:
                    description: Members by name. An empty list is no cluster.
                    items:
                      maxLength: 253
                      minLength: 1
                      type: string
                    maxItems: 5000
                    nullable: true
                    type: array
                  divideReplicas:
                    description: >-
                      Divides each workload's `spec.replicas` among the clusters. Absent, each gets
                      the full count.
                    items:
                      properties:
                        max:
                          description: The most.
                          format: int32
                          minimum: 0.0
                          nullable: true
                          type: integer
                        min:
                          description: The fewest replicas that each gets.
                          format: int32
                          minimum: 0.0
                          nullable: true
                          type: integer
                        selector:
                          description: The clusters; absent, all. The first entry that matches a cluster counts.
                          nullable: true
                          properties:
                            matchExpressions:
                              description: Requirements on the labels.
                              items:
                                properties:
                                  key:
                                    description: The label's key.
                                    maxLength: 317
                                    minLength: 1
                                    type: string
                                  operator:
                                    description: How the label relates to `values`.
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    description: The values for `In` and `NotIn`.
                                    items:
                                      maxLength: 63
                                      type: string
                                    maxItems: 1000
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                                x-kubernetes-validations:
                                - message: In and NotIn need values; Exists and DoesNotExist take none
                                  rule: >-
                                    (self.operator == 'In' || self.operator == 'NotIn') == (has(self.values) &&
                                    size(self.values) > 0)
                              maxItems: 64
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: Labels that must be there, with these values.
                              maxProperties: 64
                              type: object
                          type: object
                          x-kubernetes-validations:
                          - message: "an empty selector is refused: give matchLabels or matchExpressions, or say `all: true` in a placement"
                            rule: >-
                              (has(self.matchLabels) && size(self.matchLabels) > 0) ||
                              (has(self.matchExpressions) && size(self.matchExpressions) > 0)
                        weight:
                          description: Each such cluster's weight. Defaults to 1.
                          format: int32
                          maximum: 1000000.0
                          minimum: 0.0
                          nullable: true
                          type: integer
                      type: object
                    maxItems: 100
                    type: array
                  failover:
                    description: >-
                      Gives the pick or the share of a member that stays down to others. Absent,
                      health never moves anything.
                    nullable: true
                    properties:
                      after:
                        description: >-
                          How long a member may be unreachable or unhealthy before it is replaced, such
                          as `5m`.
                        maxLength: 32
                        pattern: ^([0-9]+(s|m|h))+$
                        type: string
                    required:
                    - after
                    type: object
                  pick:
                    description: >-
                      Takes only some of the clusters that match. A cluster that is picked stays
                      picked while it matches.
                    nullable: true
                    properties:
                      count:
                        description: How many clusters.
                        format: int32
                        maximum: 5000.0
                        minimum: 1.0
                        type: integer
                      prefer:
                        description: Among equals, the member with the highest sum of weights is picked.
                        items:
                          properties:
                            selector:
                              description: The members that get the weight.
                              properties:
                                matchExpressions:
                                  description: Requirements on the labels.
                                  items:
                                    properties:
                                      key:
                                        description: The label's key.
                                        maxLength: 317
                                        minLength: 1
                                        type: string
                                      operator:
                                        description: How the label relates to `values`.
                                        enum:
                                        - In
                                        - NotIn
                                        - Exists
                                        - DoesNotExist
                                        type: string
                                      values:
                                        description: The values for `In` and `NotIn`.
                                        items:
                                          maxLength: 63
                                          type: string
                                        maxItems: 1000
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                    x-kubernetes-validations:
                                    - message: In and NotIn need values; Exists and DoesNotExist take none
                                      rule: >-
                                        (self.operator == 'In' || self.operator == 'NotIn') == (has(self.values) &&
                                        size(self.values) > 0)
                                  maxItems: 64
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  description: Labels that must be there, with these values.
                                  maxProperties: 64
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: "an empty selector is refused: give matchLabels or matchExpressions, or say `all: true` in a placement"
                                rule: >-
                                  (has(self.matchLabels) && size(self.matchLabels) > 0) ||
                                  (has(self.matchExpressions) && size(self.matchExpressions) > 0)
                            weight:
                              description: Negative to avoid.
                              format: int32
                              maximum: 100.0
                              minimum: -100.0
                              type: integer
                          required:
                          - selector
                          - weight
                          type: object
                        maxItems: 32
                        type: array
                      spreadBy:
                        description: >-
                          A label of the members. Picks are spread over its values, and a member without
                          it is left out.
                        maxLength: 317
                        minLength: 1
                        nullable: true
                        type: string
                    required:
                    - count
                    type: object
                  rebalance:
                    description: Any new text makes the picks and the shares afresh, once.
                    maxLength: 128
                    nullable: true
                    type: string
                  selector:
                    description: Members by label.
                    nullable: true
                    properties:
                      matchExpressions:
                        description: Requirements on the labels.
                        items:
                          properties:
                            key:
                              description: The label's key.
                              maxLength: 317
                              minLength: 1
                              type: string
                            operator:
                              description: How the label relates to `values`.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              description: The values for `In` and `NotIn`.
                              items:
                                maxLength: 63
                                type: string
                              maxItems: 1000
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations:
                          - message: In and NotIn need values; Exists and DoesNotExist take none
                            rule: >-
                              (self.operator == 'In' || self.operator == 'NotIn') == (has(self.values) &&
                              size(self.values) > 0)
                        maxItems: 64
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        description: Labels that must be there, with these values.
                        maxProperties: 64
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: "an empty selector is refused: give matchLabels or matchExpressions, or say `all: true` in a placement"
                      rule: >-
                        (has(self.matchLabels) && size(self.matchLabels) > 0) ||
                        (has(self.matchExpressions) && size(self.matchExpressions) > 0)
                  tolerations:
                    description: The taints that do not keep this object off a member.
                    items:
                      properties:
                        effect:
                          description: Only taints with this effect; absent, both.
                          enum:
                          - NoSchedule
                          - NoExecute
                          - null
                          nullable: true
                          type: string
                        key:
                          description: The taint's key.
                          maxLength: 317
                          minLength: 1
                          type: string
                      required:
                      - key
                      type: object
                    maxItems: 64
                    type: array
                type: object
                x-kubernetes-validations:
                - message: failover needs pick, which chooses the replacement, or divideReplicas
                  rule: "!has(self.failover) || has(self.pick) || has(self.divideReplicas)"
                - message: give exactly one of all, clusters and selector
                  rule: "(has(self.all) ? 1 : 0) + (has(self.clusters) ? 1 : 0) + (has(self.selector) ? 1 : 0) == 1"
                - message: "all can only be true: for no cluster, say `clusters: []`"
                  rule: "!has(self.all) || self.all"
              rollout:
                description: >-
                  Sends a change out in stages and batches, gated on health. Absent, it goes
                  everywhere at once, and no history is kept.
                nullable: true
                properties:
                  maxUnavailable:
                    description: "How many clusters are updated at a time: a count, or a percentage of those selected. Defaults to 25%, and is at least 1."
                    nullable: true
                    x-kubernetes-int-or-string: true
                  onFailure:
                    description: "`Halt`, the default, leaves the clusters as they are. `Rollback` returns them to the last good revision."
                    enum:
                    - Halt
                    - Rollback
                    type: string
                  pin:
                    description: >-
                      Holds the fleet at this earlier revision, as long as the rest of the spec is
                      valid.
                    nullable: true
                    pattern: ^[0-9a-f]{8}$
                    type: string
                  stages:
                    description: >-
                      In order. A cluster belongs to the first that matches it, and the unmatched go
                      last.
                    items:
                      properties:
                        approval:
                          description: Whether it starts only once `approvals` has NAME@REVISION.
                          type: boolean
                        maxUnavailable:
                          description: "The size of this stage's batches: a count, or a percentage of its clusters. Defaults to the rollout's."
                          nullable: true
                          x-kubernetes-int-or-string: true
                        name:
                          description: The stage's name.
                          maxLength: 63
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                        selector:
                          description: Its clusters; absent, all that no earlier stage has.
                          nullable: true
                          properties:
                            matchExpressions:
                              description: Requirements on the labels.
                              items:
                                properties:
                                  key:
                                    description: The label's key.
                                    maxLength: 317
                                    minLength: 1
                                    type: string
                                  operator:
                                    description: How the label relates to `values`.
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    description: The values for `In` and `NotIn`.
                                    items:
                                      maxLength: 63
                                      type: string
                                    maxItems: 1000
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                                x-kubernetes-validations:
                                - message: In and NotIn need values; Exists and DoesNotExist take none
                                  rule: >-
                                    (self.operator == 'In' || self.operator == 'NotIn') == (has(self.values) &&
                                    size(self.values) > 0)
                              maxItems: 64
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: Labels that must be there, with these values.
                              maxProperties: 64
                              type: object
                          type: object
                          x-kubernetes-validations:
                          - message: "an empty selector is refused: give matchLabels or matchExpressions, or say `all: true` in a placement"
                            rule: >-
                              (has(self.matchLabels) && size(self.matchLabels) > 0) ||
                              (has(self.matchExpressions) && size(self.matchExpressions) > 0)
                        soak:
                          description: >-
                            How long its clusters must stay Available before the next stage starts, such as
                            10m.
                          maxLength: 32
                          nullable: true
                          pattern: ^([0-9]+(s|m|h))+$
                          type: string
                        windows:
                          description: When its batches may start. Absent, at any time.
                          items:
                            description: >-
                              A time that comes again and again. A batch starts only within some window, if
                              there are any, and outside every freeze.
                            properties:
                              deny:
                                description: Makes it a freeze.
                                type: boolean
                              duration:
                                description: How long it lasts, such as `4h`.
                                maxLength: 32
                                pattern: ^([0-9]+(s|m|h))+$
                                type: string
                              schedule:
                                description: >-
                                  When it starts, as the five fields of a crontab. `0 22 * * 6` is each Saturday
                                  at 22:00.
                                maxLength: 128
                                minLength: 1
                                type: string
                              timeZone:
                                description: The zone of the schedule, such as `Europe/Berlin`. Defaults to UTC.
                                maxLength: 64
                                minLength: 1
                                nullable: true
                                type: string
                            required:
                            - duration
                            - schedule
                            type: object
                          maxItems: 16
                          type: array
                      required:
                      - name
                      type: object
                    maxItems: 32
                    type: array
                  timeout:
                    description: How long an updated cluster may take to be Available. Defaults to 10m.
                    maxLength: 32
                    nullable: true
                    pattern: ^([0-9]+(s|m|h))+$
                    type: string
                type: object
              select:
                description: Ordinary resources on the hub, which are followed as they change.
                items:
                  description: "Resources on the hub: one by `name`, some by `selector`, or the `contentsOf` a namespace."
                  properties:
                    apiVersion:
                      description: Such as `apps/v1`.
                      maxLength: 317
                      minLength: 1
                      nullable: true
                      type: string
                    contentsOf:
                      description: Everything that a user put in this namespace.
                      maxLength: 63
                      minLength: 1
                      nullable: true
                      type: string
                    kind:
                      description: Such as `Deployment`.
                      maxLength: 63
                      minLength: 1
                      nullable: true
                      type: string
                    name:
                      description: One resource. While it is missing, nothing is changed on any member.
                      maxLength: 253
                      minLength: 1
                      nullable: true
                      type: string
                    namespace:
                      description: For a ClusterFederatedObject. Without it, a selector looks in every namespace.
                      maxLength: 63
                      minLength: 1
                      nullable: true
                      type: string
                    selector:
                      description: The resources of this kind with these labels.
                      nullable: true
                      properties:
                        matchExpressions:
                          description: Requirements on the labels.
                          items:
                            properties:
                              key:
                                description: The label's key.
                                maxLength: 317
                                minLength: 1
                                type: string
                              operator:
                                description: How the label relates to `values`.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: The values for `In` and `NotIn`.
                                items:
                                  maxLength: 63
                                  type: string
                                maxItems: 1000
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - message: In and NotIn need values; Exists and DoesNotExist take none
                              rule: >-
                                (self.operator == 'In' || self.operator == 'NotIn') == (has(self.values) &&
                                size(self.values) > 0)
                          maxItems: 64
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: Labels that must be there, with these values.
                          maxProperties: 64
                          type: object
                      type: object
                      x-kubernetes-validations:
                      - message: "an empty selector is refused: give matchLabels or matchExpressions, or say `all: true` in a placement"
                        rule: >-
                          (has(self.matchLabels) && size(self.matchLabels) > 0) ||
                          (has(self.matchExpressions) && size(self.matchExpressions) > 0)
                    withDependencies:
                      description: >-
                        Also takes the ConfigMaps, Secrets, service account and claims that these
                        resources refer to.
                      type: boolean
                  type: object
                  x-kubernetes-validations:
                  - message: give exactly one of name, selector and contentsOf
                    rule: "(has(self.name) ? 1 : 0) + (has(self.selector) ? 1 : 0) + (has(self.contentsOf) ? 1 : 0) == 1"
                  - message: name and selector need apiVersion and kind, and contentsOf takes neither
                    rule: >-
                      has(self.apiVersion) != has(self.contentsOf) && has(self.kind) !=
                      has(self.contentsOf)
                maxItems: 100
                minItems: 1
                type: array
              statusBack:
                description: "Writes the copies' status onto the selected resources: per cluster as an `Annotation`, or summed as their `Status`. Defaults to `None`."
                enum:
                - None
                - Annotation
                - Status
                type: string
              suspend:
                description: >-
                  Stops every write and delete on the members, deletion of this object included,
                  until it is unset.
                type: boolean
              suspendOn:
                description: Stops every write and delete for this object on these clusters.
                items:
                  maxLength: 253
                  minLength: 1
                  type: string
                maxItems: 5000
                type: array
              variablesFrom:
                description: >-
                  Secrets and ConfigMaps on the hub, chosen by cluster, whose keys overrides and
                  chart values can use.
                items:
                  description: A Secret or a ConfigMap on the hub, whose keys become `${vars.AS.KEY}`.
                  properties:
                    as:
                      description: The word that follows `vars.`.
                      maxLength: 63
                      minLength: 1
                      pattern: ^[-_A-Za-z0-9]+$
                      type: string
                    kind:
                      description: "`ConfigMap` or `Secret`. A Secret's values may go only into Secrets and chart values."
                      enum:
                      - ConfigMap
                      - Secret
                      type: string
                    name:
                      description: Its name, in which the `${cluster.…}` variables are expanded.
                      maxLength: 1024
                      minLength: 1
                      type: string
                    namespace:
                      description: For a ClusterFederatedObject. Defaults to the operator's namespace.
                      maxLength: 63
                      minLength: 1
                      nullable: true
                      type: string
                    optional:
                      description: Takes a missing one as empty, so that the variables' defaults count.
                      type: boolean
                  required:
                  - as
                  - kind
                  - name
                  type: object
                maxItems: 16
                type: array
            required:
            - placement
            type: object
            x-kubernetes-validations:
            - message: manifests is required, unless select is given, or charts
              rule: has(self.manifests) || has(self.select) || has(self.charts)
            - message: "a release cannot move to another namespace: remove it first, or give the new one another name"
              rule: "!has(self.charts) || !has(oldSelf.charts) || self.charts.all(now, oldSelf.charts.all(was, now.name != was.name || !has(now.__namespace__) || !has(was.__namespace__) || now.__namespace__ == was.__namespace__))"
          status:
            default:
              observedGeneration: -1
            description: How far the spec has reached the fleet.
            nullable: true
            properties:
              approvals:
                description: Who has approved what, the latest last.
                items:
                  properties:
                    id:
                      description: The id in `spec.approvals`.
                      type: string
                    time:
                      description: When the operator first saw it.
                      format: date-time
                      type: string
                    user:
                      description: Its entry in `spec.approvedBy`.
                      type: string
                  required:
                  - id
                  - time
                  - user
                  type: object
                type: array
              charts:
                description: The charts that are kept on the hub for this object, the latest last.
                items:
                  description: A chart that has been fetched, and is kept on the hub.
                  properties:
                    chart:
                      description: The chart's name.
                      type: string
                    digest:
                      description: What `spec.charts[].digest` would pin it with.
                      type: string
                    version:
                      description: Its version.
                      type: string
                  required:
                  - chart
                  - digest
                  - version
                  type: object
                type: array
              clusters:
                description: Every cluster that is selected or may still hold a copy.
                items:
                  properties:
                    feedback:
                      additionalProperties:
                        type: string
                      description: "The values that `spec.feedback` asks for: text as it is, and anything else as JSON."
                      type: object
                    inherited:
                      description: >-
                        Whether all that the object has here was handed over by another object, and is
                        not applied yet.
                      type: boolean
                    jobs:
                      description: The Jobs that have been started here.
                      items:
                        description: A Job that has been started on a cluster.
                        properties:
                          clusterID:
                            description: The start of the `clusterID` that it ran on. A rebuilt cluster runs it again.
                            nullable: true
                            type: string
                          content:
                            description: The digest of the content that ran. The same content is not run again.
                            type: string
                          outcome:
                            description: Started, Complete or Failed.
                            type: string
                          resource:
                            description: The Job.
                            properties:
                              group:
                                description: The API group; absent for the core group.
                                type: string
                              kind:
                                description: The kind, such as `Deployment`.
                                type: string
                              name:
                                description: The name.
                                type: string
                              namespace:
                                description: The namespace; absent for a cluster-scoped resource.
                                nullable: true
                                type: string
                            required:
                            - kind
                            - name
                            type: object
                        required:
                        - content
                        - outcome
                        - resource
                        type: object
                      type: array
                    message:
                      description: The cause in words.
                      nullable: true
                      type: string
                    name:
                      description: The MemberCluster's name.
                      type: string
                    only:
                      description: Resources of the inventory that can be on no other cluster.
                      items:
                        description: >-
                          A resource on a member. The API version is left out, so changing it prunes
                          nothing.
                        properties:
                          group:
                            description: The API group; absent for the core group.
                            type: string
                          kind:
                            description: The kind, such as `Deployment`.
                            type: string
                          name:
                            description: The name.
                            type: string
                          namespace:
                            description: The namespace; absent for a cluster-scoped resource.
                            nullable: true
                            type: string
                        required:
                        - kind
                        - name
                        type: object
                      type: array
                    picked:
                      description: >-
                        Whether `placement.pick` has chosen this cluster. One that stops matching stays
                        picked until its copies have gone.
                      type: boolean
                    reached:
                      description: >-
                        Whether fleetsync may have written to this cluster. Only a reached cluster can
                        hold up a removal.
                      type: boolean
                    reason:
                      description: The cause of the state, unless all is well.
                      nullable: true
                      type: string
                    releases:
                      description: The releases that have hooks, and how far those have got here.
                      items:
                        description: How far the hooks of one release have got with its latest change on a cluster.
                        properties:
                          clusterID:
                            description: The start of the `clusterID`. A rebuilt cluster gets a new install.
                            nullable: true
                            type: string
                          content:
                            description: A digest of the release's resources. The hooks run once for each.
                            type: string
                          failed:
                            description: The hook that has failed in that phase, as KIND/NAME.
                            nullable: true
                            type: string
                          name:
                            description: The release, or `*` for hooks in `spec.manifests`.
                            type: string
                          number:
                            description: Counts the changes on this cluster.
                            format: uint32
                            minimum: 0.0
                            type: integer
                          occasion:
                            description: Install, Upgrade, Rollback or Delete.
                            type: string
                          passed:
                            description: How many hooks of that phase are over, and are not looked at again.
                            format: uint32
                            minimum: 0.0
                            nullable: true
                            type: integer
                          phase:
                            description: >-
                              Pre while the hooks before the change run, Post for the change and the hooks
                              after it, and then Done.
                            type: string
                        required:
                        - content
                        - name
                        - number
                        - occasion
                        - phase
                        type: object
                      type: array
                    replicas:
                      description: >-
                        The replicas that it is given under `placement.divideReplicas`, over all
                        workloads.
                      format: int64
                      nullable: true
                      type: integer
                    revision:
                      description: The revision that was last applied here in full.
                      nullable: true
                      type: string
                    standIn:
                      description: >-
                        Whether it was picked in place of such a cluster, which gets its pick back if
                        it matches again by then.
                      type: boolean
                    state:
                      description: One of Pending, Applied, Available, Failed, Unreachable, Removing and Suspended.
                      type: string
                  required:
                  - name
                  - state
                  type: object
                type: array
              conditions:
                description: "`Ready`, `Reconciling` and `Stalled`, then one for each step of a delivery: `Scheduled`, `RolloutStarted`, `Overridden`, `Applied`, `Available`. `DiffReported`, `Drifted`, `StatusReturned` and `RemovalHeld` are there when they apply."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              diffed:
                description: "What an apply would change, where none is made: under `ReportDiff`, on a suspended member, or for a refused adoption."
                items:
                  properties:
                    clusters:
                      description: The clusters where it differs in this way.
                      items:
                        type: string
                      type: array
                    firstSeen:
                      description: When the field was first seen to differ.
                      format: date-time
                      type: string
                    hubValue:
                      description: >-
                        The value that the hub asks for, as JSON, unless it asks for none. A Secret's
                        is hidden.
                      nullable: true
                      type: string
                    manager:
                      description: The field manager that set the member's value.
                      nullable: true
                      type: string
                    memberValue:
                      description: The value on the member, as JSON, unless it has none. A Secret's is hidden.
                      nullable: true
                      type: string
                    moreClusters:
                      description: How many clusters `clusters` leaves out.
                      format: int32
                      type: integer
                    path:
                      description: A JSON Pointer to the field; `/` when the resource is missing.
                      type: string
                    resource:
                      description: The resource.
                      properties:
                        group:
                          description: The API group; absent for the core group.
                          type: string
                        kind:
                          description: The kind, such as `Deployment`.
                          type: string
                        name:
                          description: The name.
                          type: string
                        namespace:
                          description: The namespace; absent for a cluster-scoped resource.
                          nullable: true
                          type: string
                      required:
                      - kind
                      - name
                      type: object
                  required:
                  - clusters
                  - firstSeen
                  - path
                  - resource
                  type: object
                type: array
              drifted:
                description: Fields of our copies that were changed on a member, and have not been put back.
                items:
                  properties:
                    clusters:
                      description: The clusters where it differs in this way.
                      items:
                        type: string
                      type: array
                    firstSeen:
                      description: When the field was first seen to differ.
                      format: date-time
                      type: string
                    hubValue:
                      description: >-
                        The value that the hub asks for, as JSON, unless it asks for none. A Secret's
                        is hidden.
                      nullable: true
                      type: string
                    manager:
                      description: The field manager that set the member's value.
                      nullable: true
                      type: string
                    memberValue:
                      description: The value on the member, as JSON, unless it has none. A Secret's is hidden.
                      nullable: true
                      type: string
                    moreClusters:
                      description: How many clusters `clusters` leaves out.
                      format: int32
                      type: integer
                    path:
                      description: A JSON Pointer to the field; `/` when the resource is missing.
                      type: string
                    resource:
                      description: The resource.
                      properties:
                        group:
                          description: The API group; absent for the core group.
                          type: string
                        kind:
                          description: The kind, such as `Deployment`.
                          type: string
                        name:
                          description: The name.
                          type: string
                        namespace:
                          description: The namespace; absent for a cluster-scoped resource.
                          nullable: true
                          type: string
                      required:
                      - kind
                      - name
                      type: object
                  required:
                  - clusters
                  - firstSeen
                  - path
                  - resource
                  type: object
                type: array
              evictions:
                description: The clusters that are losing this object, or lost it lately.
                items:
                  properties:
                    cause:
                      description: >-
                        Displaced, or Explicit for a deletion or a dropped manifest under
                        `brake.deletions`.
                      type: string
                    cluster:
                      description: The cluster that loses the object.
                      type: string
                    id:
                      description: While it is held, the id to put in `approvals`.
                      nullable: true
                      type: string
                    outOf:
                      description: How many clusters held the object then.
                      format: int32
                      type: integer
                    released:
                      description: When the removal was allowed to start.
                      format: date-time
                      nullable: true
                      type: string
                    since:
                      description: When the eviction was first seen.
                      format: date-time
                      type: string
                    state:
                      description: Waiting, Held, Released or Done.
                      type: string
                  required:
                  - cause
                  - cluster
                  - outOf
                  - since
                  - state
                  type: object
                type: array
              failed:
                description: What could not be done, grouped by cause.
                items:
                  properties:
                    clusters:
                      description: The clusters where it happened.
                      items:
                        type: string
                      type: array
                    message:
                      description: The member's own error. For a Secret, only its reason and field paths.
                      type: string
                    moreClusters:
                      description: How many clusters `clusters` leaves out.
                      format: int32
                      type: integer
                    reason:
                      description: The kind of failure.
                      type: string
                    resource:
                      description: The resource, unless the failure concerns the whole cluster.
                      nullable: true
                      properties:
                        group:
                          description: The API group; absent for the core group.
                          type: string
                        kind:
                          description: The kind, such as `Deployment`.
                          type: string
                        name:
                          description: The name.
                          type: string
                        namespace:
                          description: The namespace; absent for a cluster-scoped resource.
                          nullable: true
                          type: string
                      required:
                      - kind
                      - name
                      type: object
                  required:
                  - clusters
                  - message
                  - reason
                  type: object
                type: array
              inventory:
                description: >-
                  Every resource that may exist on a reached cluster. It is stored before the
                  first write, and never truncated.
                items:
                  description: >-
                    A resource on a member. The API version is left out, so changing it prunes
                    nothing.
                  properties:
                    group:
                      description: The API group; absent for the core group.
                      type: string
                    kind:
                      description: The kind, such as `Deployment`.
                      type: string
                    name:
                      description: The name.
                      type: string
                    namespace:
                      description: The namespace; absent for a cluster-scoped resource.
                      nullable: true
                      type: string
                  required:
                  - kind
                  - name
                  type: object
                type: array
              moreDiffed:
                description: How many groups `diffed` leaves out.
                format: int32
                type: integer
              moreDrifted:
                description: How many groups `drifted` leaves out.
                format: int32
                type: integer
              moreFailed:
                description: How many groups `failed` leaves out.
                format: int32
                type: integer
              observedGeneration:
                default: 0
                description: The generation that this status describes; -1 until the operator has looked.
                format: int64
                type: integer
              revision:
                description: "A hash of the content that is going out: the manifests, the charts, the selected resources, the sources of values and the overrides."
                nullable: true
                type: string
              rollout:
                description: The progress of `spec.rollout`.
                nullable: true
                properties:
                  assigned:
                    additionalProperties:
                      items:
                        type: string
                      type: array
                    description: >-
                      The clusters that are to hold each revision. It is stored before any of them is
                      written to.
                    type: object
                  awaits:
                    description: The id that would let it go on, if it is put in `approvals`.
                    nullable: true
                    type: string
                  failure:
                    description: Where and why the target failed.
                    nullable: true
                    properties:
                      cluster:
                        description: The cluster.
                        type: string
                      message:
                        description: The cause.
                        type: string
                      time:
                        description: When it failed.
                        format: date-time
                        type: string
                    required:
                    - cluster
                    - message
                    - time
                    type: object
                  history:
                    description: "The revisions that are kept, oldest first: the last ten, and any in use."
                    items:
                      properties:
                        ended:
                          description: >-
                            Halted or RolledBack, if that is how its rollout had ended when another
                            revision replaced it.
                          nullable: true
                          type: string
                        good:
                          description: Whether it has passed every stage.
                          type: boolean
                        revision:
                          description: The revision.
                          type: string
                        time:
                          description: When it last became the target.
                          format: date-time
                          type: string
                      required:
                      - revision
                      - time
                      type: object
                    type: array
                  lastGood:
                    description: The last revision that passed every stage.
                    nullable: true
                    type: string
                  message:
                    description: What it is doing or waiting for.
                    type: string
                  opensAt:
                    description: When the window that it waits for opens.
                    format: date-time
                    nullable: true
                    type: string
                  phase:
                    description: >-
                      Progressing, Soaking, AwaitingApproval, AwaitingWindow, Halted, RolledBack or
                      Complete.
                    type: string
                  soakingSince:
                    description: Since when the present stage has been soaking.
                    format: date-time
                    nullable: true
                    type: string
                  stages:
                    description: The stages, in order.
                    items:
                      properties:
                        available:
                          description: How many of those are Available.
                          format: int32
                          type: integer
                        clusters:
                          description: How many clusters it has.
                          format: int32
                          type: integer
                        name:
                          description: The stage's name; `*` for the clusters that match none.
                          type: string
                        passed:
                          description: Whether the target has passed it.
                          type: boolean
                        revision:
                          description: The revision that it has reached, which a new member of it gets.
                          nullable: true
                          type: string
                        updated:
                          description: How many of them have been given the target.
                          format: int32
                          type: integer
                      required:
                      - available
                      - clusters
                      - name
                      - updated
                      type: object
                    type: array
                  target:
                    description: The revision that is being rolled out.
                    type: string
                  waitingSince:
                    description: >-
                      Since when an updated cluster has not been Available. `timeout` counts from
                      here.
                    format: date-time
                    nullable: true
                    type: string
                required:
                - message
                - phase
                - target
                type: object
              scheduling:
                description: What `spec.placement` has decided, where that depends on earlier decisions.
                nullable: true
                properties:
                  basis:
                    description: >-
                      A hash of the placement. When it changes, `failedOver` and `passedOver` are
                      cleared.
                    type: string
                  divisions:
                    description: >-
                      The shares under `byCapacity`. During a rollout a workload has one entry for
                      each total.
                    items:
                      properties:
                        basis:
                          description: A hash of the placement that the shares were made for.
                          type: string
                        resource:
                          description: The workload.
                          properties:
                            group:
                              description: The API group; absent for the core group.
                              type: string
                            kind:
                              description: The kind, such as `Deployment`.
                              type: string
                            name:
                              description: The name.
                              type: string
                            namespace:
                              description: The namespace; absent for a cluster-scoped resource.
                              nullable: true
                              type: string
                          required:
                          - kind
                          - name
                          type: object
                        shares:
                          description: The clusters that have replicas.
                          items:
                            properties:
                              cluster:
                                description: The MemberCluster's name.
                                type: string
                              podShape:
                                description: >-
                                  A hash of the pod's requests and constraints. When it changes, the share is cut
                                  to what fits.
                                nullable: true
                                type: string
                              replicas:
                                description: Its share.
                                format: int64
                                type: integer
                              room:
                                description: How many replicas fitted there when the share last changed.
                                format: int64
                                nullable: true
                                type: integer
                            required:
                            - cluster
                            - replicas
                            type: object
                          type: array
                        total:
                          description: Its replicas over all clusters.
                          format: int64
                          type: integer
                      required:
                      - basis
                      - resource
                      - total
                      type: object
                    type: array
                  failedOver:
                    description: >-
                      Members whose share has gone to others under `failover`. They get replicas only
                      if no other can take them.
                    items:
                      type: string
                    type: array
                  given:
                    description: >-
                      The replicas that the clusters are told to run. Each count is stored here
                      before it is sent.
                    items:
                      properties:
                        growingFrom:
                          additionalProperties:
                            format: int64
                            type: integer
                          description: >-
                            The clusters whose growth a shrinking one has to wait for, with the replicas
                            that they had before.
                          type: object
                        replicas:
                          additionalProperties:
                            format: int64
                            type: integer
                          description: >-
                            By cluster, without those that have none. Under `addFirst` a cluster may have
                            more than its share.
                          type: object
                        resource:
                          description: The workload.
                          properties:
                            group:
                              description: The API group; absent for the core group.
                              type: string
                            kind:
                              description: The kind, such as `Deployment`.
                              type: string
                            name:
                              description: The name.
                              type: string
                            namespace:
                              description: The namespace; absent for a cluster-scoped resource.
                              nullable: true
                              type: string
                          required:
                          - kind
                          - name
                          type: object
                      required:
                      - resource
                      type: object
                    type: array
                  passedOver:
                    description: >-
                      Members where pods stayed unschedulable although they seemed to fit.
                      Unschedulable pods are not moved there.
                    items:
                      type: string
                    type: array
                  rebalance:
                    description: The last `placement.rebalance` that was carried out.
                    nullable: true
                    type: string
                required:
                - basis
                type: object
              serialOffset:
                description: >-
                  What is added to the generation to give the serial number that copies are
                  marked with.
                format: int64
                type: integer
              shard:
                description: The shard that works on the object; absent for the main one.
                nullable: true
                type: string
              sources:
                description: >-
                  The Secrets and ConfigMaps that its values come from. An edit of one leaves the
                  generation as it is.
                items:
                  description: A Secret or a ConfigMap that values were taken from.
                  properties:
                    kind:
                      description: "`ConfigMap` or `Secret`."
                      enum:
                      - ConfigMap
                      - Secret
                      type: string
                    name:
                      description: Its name.
                      type: string
                    namespace:
                      description: Absent for the operator's.
                      nullable: true
                      type: string
                    resourceVersion:
                      description: The version that this status speaks of; absent if it did not exist.
                      nullable: true
                      type: string
                  required:
                  - kind
                  - name
                  type: object
                type: array
              specRevision:
                description: >-
                  The hash of what the spec holds and selects now, if it differs from `revision`.
                  It does under a pin, and with selected Secrets under a rollout.
                nullable: true
                type: string
              summary:
                description: Counts of clusters.
                nullable: true
                properties:
                  applied:
                    description: Selected clusters that hold every resource as rendered.
                    format: int32
                    type: integer
                  available:
                    description: Selected clusters where every resource is also healthy.
                    format: int32
                    type: integer
                  failed:
                    description: Clusters where something failed.
                    format: int32
                    type: integer
                  selected:
                    description: Clusters that the placement selects.
                    format: int32
                    type: integer
                  unreachable:
                    description: Clusters that are not ready, so that nothing is known of them.
                    format: int32
                    type: integer
                required:
                - applied
                - available
                - failed
                - selected
                - unreachable
                type: object
            type: object
            x-kubernetes-map-type: atomic
        required:
        - spec
        title: ClusterFederatedObject
        type: object
    served: true
    storage: true
    subresources:
      status: {}
