# The HTTP API. tests/unit/mgmt/openapi_test.c holds the paths, methods and audiences to the table in mgmt/http/routes.c.
openapi: 3.0.3
info:
  title: Leveret's HTTP API
  version: 0.2.0
  description: >
    RabbitMQ's management API. `x-audience` tells who may call a route; see http-api.md. Every list also takes `page`,
    `page_size`, `name`, `use_regex`, `search_in`, `where`, `sort` and `sort_reverse`, and with `page` comes wrapped in an object as `items`.
    Every GET of rows takes `columns`.
servers: [{url: /api}]
security: [{basic: []}, {bearer: []}]
paths:
  /overview:
    get:
      summary: Describe the broker, with its totals
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/Overview'}
        default: {$ref: '#/components/responses/Error'}
  /version:
    get:
      summary: The version of RabbitMQ that the broker answers to
      x-audience: anyone
      security: []
      responses:
        '200': {$ref: '#/components/responses/Version'}
        default: {$ref: '#/components/responses/Error'}
  /auth:
    get:
      summary: Whether the console signs in through an identity provider, and to which resource servers
      x-audience: anyone
      security: []
      responses:
        '200': {description: 'oauth_enabled, and if that is true oauth_resource_servers and oauth_disable_basic_auth'}
        default: {$ref: '#/components/responses/Error'}
  /auth/authorize:
    post:
      summary: Begin the console's sign-on
      x-audience: anyone
      security: []
      requestBody:
        content:
          application/json:
            schema:
              type: object
              required: [resource, redirect_uri]
              properties: {resource: {type: string}, redirect_uri: {type: string}}
      responses:
        '200': {description: "The provider's url to go to, and the state and the code_verifier to keep"}
        default: {$ref: '#/components/responses/Error'}
  /auth/token:
    post:
      summary: Redeem an authorization code or a refresh token at the identity provider
      x-audience: anyone
      security: []
      requestBody:
        content:
          application/json:
            schema:
              type: object
              required: [resource]
              properties:
                resource: {type: string}
                code: {type: string}
                code_verifier: {type: string}
                redirect_uri: {type: string}
                refresh_token: {type: string, description: In place of the three before}
      responses:
        '200': {description: 'access_token, and where the provider gives them refresh_token, id_token and expires_in'}
        default: {$ref: '#/components/responses/Error'}
  /auth/logout:
    post:
      summary: The address at which the identity provider ends its session
      x-audience: anyone
      security: []
      requestBody:
        content:
          application/json:
            schema:
              type: object
              required: [resource, post_logout_redirect_uri]
              properties:
                resource: {type: string}
                post_logout_redirect_uri: {type: string}
                id_token_hint: {type: string}
      responses:
        '200': {description: 'The url, unless the provider has none'}
        default: {$ref: '#/components/responses/Error'}
  /feature-flags:
    get:
      summary: List the feature flags
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/FeatureFlagList'}
        default: {$ref: '#/components/responses/Error'}
  /feature-flags/{name}/enable:
    parameters:
      - {$ref: '#/components/parameters/name'}
    put:
      summary: Succeed for a listed flag, or `all`
      x-audience: administrator
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
  /whoami:
    get:
      summary: Describe the caller
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/User'}
        default: {$ref: '#/components/responses/Error'}
  /cluster-name:
    get:
      summary: The cluster's name
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/Name'}
        default: {$ref: '#/components/responses/Error'}
    put:
      summary: Set the cluster's name
      x-audience: administrator
      requestBody: {$ref: '#/components/requestBodies/Name'}
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
  /nodes:
    get:
      summary: List the nodes
      x-audience: monitoring
      responses:
        '200': {$ref: '#/components/responses/NodeList'}
        default: {$ref: '#/components/responses/Error'}
  /nodes/{node}:
    parameters:
      - {$ref: '#/components/parameters/node'}
    get:
      summary: Describe one node
      x-audience: monitoring
      responses:
        '200': {$ref: '#/components/responses/Node'}
        default: {$ref: '#/components/responses/Error'}
    delete:
      summary: Forget a node that is down
      x-audience: administrator
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
  /node:
    get:
      summary: Describe the node that answers
      x-audience: monitoring
      responses:
        '200': {$ref: '#/components/responses/Node'}
        default: {$ref: '#/components/responses/Error'}
  /node/memory-high-watermark:
    put:
      summary: Set this node's memory limit, until a restart
      x-audience: administrator
      requestBody: {$ref: '#/components/requestBodies/Watermark'}
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
  /node/disk-free-limit:
    put:
      summary: Set this node's disk limit, until a restart
      x-audience: administrator
      requestBody: {$ref: '#/components/requestBodies/Watermark'}
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
  /node/log-level:
    put:
      summary: Set this node's log level, until a restart
      x-audience: administrator
      requestBody: {$ref: '#/components/requestBodies/LogLevel'}
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
  /node/join:
    post:
      summary: Join another node's cluster, and set this node's data aside
      x-audience: administrator
      requestBody: {$ref: '#/components/requestBodies/Join'}
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
  /node/maintenance:
    put:
      summary: Hand over this node's leaders, and send its clients away
      x-audience: administrator
      parameters:
        - {name: node, in: query, description: Another node than this one, schema: {type: string}}
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
    delete:
      summary: End maintenance
      x-audience: administrator
      parameters:
        - {name: node, in: query, description: Another node than this one, schema: {type: string}}
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
  /rebalance/queues:
    post:
      summary: Even out the leaders
      x-audience: administrator
      requestBody: {$ref: '#/components/requestBodies/Selection'}
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
  /queues/quorum/replicas/on/{node}/grow:
    parameters:
      - {$ref: '#/components/parameters/node'}
    post:
      summary: Add a member on the node to quorum queues and streams
      x-audience: administrator
      requestBody: {$ref: '#/components/requestBodies/Selection'}
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
  /queues/quorum/replicas/on/{node}/shrink:
    parameters:
      - {$ref: '#/components/parameters/node'}
    delete:
      summary: Remove the node's members, but for those that are a queue's last
      x-audience: administrator
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
  /queues/quorum/{vhost}/{queue}/replicas/add:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/queue'}
    post:
      summary: Add a member to a quorum queue or a stream
      x-audience: administrator
      requestBody: {$ref: '#/components/requestBodies/Member'}
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
  /queues/quorum/{vhost}/{queue}/replicas/delete:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/queue'}
    delete:
      summary: Remove the member on the `node` that a JSON body names
      x-audience: administrator
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
  /vhosts:
    get:
      summary: List the vhosts
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/VhostList'}
        default: {$ref: '#/components/responses/Error'}
  /vhosts/{vhost}:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
    get:
      summary: Describe one vhost
      x-audience: administrator
      responses:
        '200': {$ref: '#/components/responses/Vhost'}
        default: {$ref: '#/components/responses/Error'}
    put:
      summary: Create or change a vhost
      x-audience: administrator
      requestBody: {$ref: '#/components/requestBodies/Vhost'}
      responses:
        '201': {$ref: '#/components/responses/Created'}
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
    patch:
      summary: Change a vhost that exists
      x-audience: administrator
      requestBody: {$ref: '#/components/requestBodies/Vhost'}
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
    delete:
      summary: Delete a vhost and all that is in it
      x-audience: administrator
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
  /vhosts/{vhost}/deletion/protection:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
    post:
      summary: Set or lift a vhost's protection from deletion
      x-audience: administrator
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
    delete:
      summary: Set or lift a vhost's protection from deletion
      x-audience: administrator
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
  /vhost-limits:
    get:
      summary: List the limits of vhosts
      x-audience: observer
      responses:
        '200': {$ref: '#/components/responses/LimitsList'}
        default: {$ref: '#/components/responses/Error'}
  /vhost-limits/{vhost}:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
    get:
      summary: List the limits of vhosts
      x-audience: observer
      responses:
        '200': {$ref: '#/components/responses/LimitsList'}
        default: {$ref: '#/components/responses/Error'}
  /vhost-limits/{vhost}/{name}:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/name'}
    put:
      summary: Set `max-connections`, `max-queues`, `max-storage-bytes` or `max-publish-rate`
      x-audience: administrator
      requestBody: {$ref: '#/components/requestBodies/Limit'}
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
    delete:
      summary: Lift a limit
      x-audience: administrator
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
  /users:
    get:
      summary: List the users
      x-audience: administrator
      responses:
        '200': {$ref: '#/components/responses/UserList'}
        default: {$ref: '#/components/responses/Error'}
  /users/without-permissions:
    get:
      summary: List the users who have no permission
      x-audience: administrator
      responses:
        '200': {$ref: '#/components/responses/UserList'}
        default: {$ref: '#/components/responses/Error'}
  /users/bulk-delete:
    post:
      summary: Delete several users
      x-audience: administrator
      requestBody: {$ref: '#/components/requestBodies/UserNames'}
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
  /users/{user}:
    parameters:
      - {$ref: '#/components/parameters/user'}
    get:
      summary: Describe one user
      x-audience: administrator
      responses:
        '200': {$ref: '#/components/responses/User'}
        default: {$ref: '#/components/responses/Error'}
    put:
      summary: Create or change a user; `tags` is required, and `If-None-Match` refuses one that exists
      x-audience: administrator
      requestBody: {$ref: '#/components/requestBodies/User'}
      responses:
        '201': {$ref: '#/components/responses/Created'}
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
    patch:
      summary: Change a user that exists
      x-audience: administrator
      requestBody: {$ref: '#/components/requestBodies/User'}
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
    delete:
      summary: Delete a user, and close their connections
      x-audience: administrator
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
  /users/{user}/authenticate:
    parameters:
      - {$ref: '#/components/parameters/user'}
    post:
      summary: Try a login with `password`; a refusal is 400
      x-audience: administrator
      parameters:
        - {name: explain, in: query, description: Answer with the back ends and the rights, schema: {type: boolean}}
      requestBody: {$ref: '#/components/requestBodies/User'}
      responses:
        '200': {description: 'With `explain`: the back ends that decided, the tags, the vhosts and the rights'}
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
  /auth/cache:
    delete:
      summary: Drop the cached answers of back ends, on all running nodes
      x-audience: administrator
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
  /auth/hash_password/{key}:
    parameters:
      - {$ref: '#/components/parameters/key'}
    get:
      summary: Hash the password `key`
      x-audience: administrator
      responses:
        '200': {$ref: '#/components/responses/Hash'}
        default: {$ref: '#/components/responses/Error'}
  /user-limits:
    get:
      summary: List the limits of users
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/LimitsList'}
        default: {$ref: '#/components/responses/Error'}
  /user-limits/{user}:
    parameters:
      - {$ref: '#/components/parameters/user'}
    get:
      summary: List the limits of users
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/LimitsList'}
        default: {$ref: '#/components/responses/Error'}
  /user-limits/{user}/{name}:
    parameters:
      - {$ref: '#/components/parameters/user'}
      - {$ref: '#/components/parameters/name'}
    put:
      summary: Set `max-connections` or `max-channels`
      x-audience: administrator
      requestBody: {$ref: '#/components/requestBodies/Limit'}
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
    delete:
      summary: Lift a limit
      x-audience: administrator
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
  /permissions:
    get:
      summary: List the permissions
      x-audience: administrator
      responses:
        '200': {$ref: '#/components/responses/PermissionList'}
        default: {$ref: '#/components/responses/Error'}
  /vhosts/{vhost}/permissions:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
    get:
      summary: List the permissions
      x-audience: administrator
      responses:
        '200': {$ref: '#/components/responses/PermissionList'}
        default: {$ref: '#/components/responses/Error'}
  /users/{user}/permissions:
    parameters:
      - {$ref: '#/components/parameters/user'}
    get:
      summary: List the permissions
      x-audience: administrator
      responses:
        '200': {$ref: '#/components/responses/PermissionList'}
        default: {$ref: '#/components/responses/Error'}
  /permissions/{vhost}/{user}:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/user'}
    get:
      summary: Describe one permission
      x-audience: administrator
      responses:
        '200': {$ref: '#/components/responses/Permission'}
        default: {$ref: '#/components/responses/Error'}
    put:
      summary: Let a user into a vhost
      x-audience: administrator
      requestBody: {$ref: '#/components/requestBodies/Permission'}
      responses:
        '201': {$ref: '#/components/responses/Created'}
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
    delete:
      summary: Shut a user out of a vhost
      x-audience: administrator
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
  /topic-permissions:
    get:
      summary: List the topic permissions
      x-audience: administrator
      responses:
        '200': {$ref: '#/components/responses/PermissionList'}
        default: {$ref: '#/components/responses/Error'}
  /vhosts/{vhost}/topic-permissions:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
    get:
      summary: List the topic permissions
      x-audience: administrator
      responses:
        '200': {$ref: '#/components/responses/PermissionList'}
        default: {$ref: '#/components/responses/Error'}
  /users/{user}/topic-permissions:
    parameters:
      - {$ref: '#/components/parameters/user'}
    get:
      summary: List the topic permissions
      x-audience: administrator
      responses:
        '200': {$ref: '#/components/responses/PermissionList'}
        default: {$ref: '#/components/responses/Error'}
  /topic-permissions/{vhost}/{user}:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/user'}
    get:
      summary: List the topic permissions
      x-audience: administrator
      responses:
        '200': {$ref: '#/components/responses/PermissionList'}
        default: {$ref: '#/components/responses/Error'}
    put:
      summary: Restrict a user's routing keys on an exchange
      x-audience: administrator
      requestBody: {$ref: '#/components/requestBodies/Permission'}
      responses:
        '201': {$ref: '#/components/responses/Created'}
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
    delete:
      summary: Lift topic permissions
      x-audience: administrator
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
  /topic-permissions/{vhost}/{user}/{exchange}:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/user'}
      - {$ref: '#/components/parameters/exchange'}
    get:
      summary: List the topic permissions
      x-audience: administrator
      responses:
        '200': {$ref: '#/components/responses/PermissionList'}
        default: {$ref: '#/components/responses/Error'}
    delete:
      summary: Lift topic permissions
      x-audience: administrator
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
  /policies:
    get:
      summary: List the policies
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/PolicyList'}
        default: {$ref: '#/components/responses/Error'}
  /policies/{vhost}:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
    get:
      summary: List the policies
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/PolicyList'}
        default: {$ref: '#/components/responses/Error'}
  /policies/{vhost}/{name}:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/name'}
    get:
      summary: Describe one policy
      x-audience: policymaker
      responses:
        '200': {$ref: '#/components/responses/Policy'}
        default: {$ref: '#/components/responses/Error'}
    put:
      summary: Create or replace a policy
      x-audience: policymaker
      parameters:
        - {name: dry_run, in: query, schema: {type: boolean}}
      requestBody: {$ref: '#/components/requestBodies/Policy'}
      responses:
        '200': {$ref: '#/components/responses/DryRun'}
        '201': {$ref: '#/components/responses/Created'}
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
    delete:
      summary: Delete a policy
      x-audience: policymaker
      parameters:
        - {name: dry_run, in: query, schema: {type: boolean}}
      responses:
        '200': {$ref: '#/components/responses/DryRun'}
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
  /operator-policies:
    get:
      summary: List the operator policies
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/PolicyList'}
        default: {$ref: '#/components/responses/Error'}
  /operator-policies/{vhost}:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
    get:
      summary: List the operator policies
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/PolicyList'}
        default: {$ref: '#/components/responses/Error'}
  /operator-policies/{vhost}/{name}:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/name'}
    get:
      summary: Describe one operator policy
      x-audience: administrator
      responses:
        '200': {$ref: '#/components/responses/Policy'}
        default: {$ref: '#/components/responses/Error'}
    put:
      summary: Create or replace an operator policy
      x-audience: administrator
      parameters:
        - {name: dry_run, in: query, schema: {type: boolean}}
      requestBody: {$ref: '#/components/requestBodies/Policy'}
      responses:
        '200': {$ref: '#/components/responses/DryRun'}
        '201': {$ref: '#/components/responses/Created'}
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
    delete:
      summary: Delete an operator policy
      x-audience: administrator
      parameters:
        - {name: dry_run, in: query, schema: {type: boolean}}
      responses:
        '200': {$ref: '#/components/responses/DryRun'}
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
  /parameters:
    get:
      summary: List the parameters
      x-audience: policymaker
      responses:
        '200': {$ref: '#/components/responses/ParameterList'}
        default: {$ref: '#/components/responses/Error'}
  /parameters/{component}:
    parameters:
      - {$ref: '#/components/parameters/component'}
    get:
      summary: List the parameters
      x-audience: policymaker
      responses:
        '200': {$ref: '#/components/responses/ParameterList'}
        default: {$ref: '#/components/responses/Error'}
  /parameters/{component}/{vhost}:
    parameters:
      - {$ref: '#/components/parameters/component'}
      - {$ref: '#/components/parameters/vhost'}
    get:
      summary: List the parameters
      x-audience: policymaker
      responses:
        '200': {$ref: '#/components/responses/ParameterList'}
        default: {$ref: '#/components/responses/Error'}
  /parameters/{component}/{vhost}/{name}:
    parameters:
      - {$ref: '#/components/parameters/component'}
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/name'}
    get:
      summary: Describe one parameter
      x-audience: policymaker
      responses:
        '200': {$ref: '#/components/responses/Parameter'}
        default: {$ref: '#/components/responses/Error'}
    put:
      summary: Store a parameter
      x-audience: policymaker
      requestBody: {$ref: '#/components/requestBodies/Parameter'}
      responses:
        '201': {$ref: '#/components/responses/Created'}
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
    delete:
      summary: Delete a parameter
      x-audience: policymaker
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
  /vhosts/{vhost}/parameters:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
    get:
      summary: List the parameters
      x-audience: policymaker
      responses:
        '200': {$ref: '#/components/responses/ParameterList'}
        default: {$ref: '#/components/responses/Error'}
  /global-parameters:
    get:
      summary: List the global parameters
      x-audience: policymaker
      responses:
        '200': {$ref: '#/components/responses/ParameterList'}
        default: {$ref: '#/components/responses/Error'}
  /global-parameters/{name}:
    parameters:
      - {$ref: '#/components/parameters/name'}
    get:
      summary: Describe one global parameter
      x-audience: policymaker
      responses:
        '200': {$ref: '#/components/responses/Parameter'}
        default: {$ref: '#/components/responses/Error'}
    put:
      summary: Store a parameter
      x-audience: policymaker
      requestBody: {$ref: '#/components/requestBodies/Parameter'}
      responses:
        '201': {$ref: '#/components/responses/Created'}
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
    delete:
      summary: Delete a parameter
      x-audience: policymaker
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
  /connections:
    get:
      summary: List the connections
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/ConnectionList'}
        default: {$ref: '#/components/responses/Error'}
  /connections/username/{user}:
    parameters:
      - {$ref: '#/components/parameters/user'}
    get:
      summary: List the connections
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/ConnectionList'}
        default: {$ref: '#/components/responses/Error'}
    delete:
      summary: Close a user's connections, with the header `X-Reason`
      x-audience: management
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
  /connections/{connection}:
    parameters:
      - {$ref: '#/components/parameters/connection'}
    get:
      summary: Describe one connection
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/Connection'}
        default: {$ref: '#/components/responses/Error'}
    delete:
      summary: Close a connection, by name or pid, with the header `X-Reason`
      x-audience: management
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
  /connections/{connection}/channels:
    parameters:
      - {$ref: '#/components/parameters/connection'}
    get:
      summary: List the channels
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/ChannelList'}
        default: {$ref: '#/components/responses/Error'}
  /connections/{connection}/sessions:
    parameters:
      - {$ref: '#/components/parameters/connection'}
    get:
      summary: List the sessions of an AMQP 1.0 connection, with their links
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/ObjectList'}
        default: {$ref: '#/components/responses/Error'}
  /vhosts/{vhost}/connections:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
    get:
      summary: List the connections
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/ConnectionList'}
        default: {$ref: '#/components/responses/Error'}
  /vhosts/{vhost}/channels:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
    get:
      summary: List the channels
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/ChannelList'}
        default: {$ref: '#/components/responses/Error'}
  /channels:
    get:
      summary: List the channels
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/ChannelList'}
        default: {$ref: '#/components/responses/Error'}
  /channels/{channel}:
    parameters:
      - {$ref: '#/components/parameters/channel'}
    get:
      summary: Describe one channel
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/Channel'}
        default: {$ref: '#/components/responses/Error'}
  /consumers:
    get:
      summary: List the consumers
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/ConsumerList'}
        default: {$ref: '#/components/responses/Error'}
  /consumers/{vhost}:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
    get:
      summary: List the consumers
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/ConsumerList'}
        default: {$ref: '#/components/responses/Error'}
  /stream/super-streams/{vhost}/{name}:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/name'}
    put:
      summary: Create a super stream and its partitions
      x-audience: management
      requestBody: {$ref: '#/components/requestBodies/SuperStream'}
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
    delete:
      summary: Delete a super stream and its partitions
      x-audience: management
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
  /stream/connections:
    get:
      summary: List the connections of the stream protocol
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/ConnectionList'}
        default: {$ref: '#/components/responses/Error'}
  /stream/connections/{vhost}:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
    get:
      summary: List the connections of the stream protocol
      x-audience: observer
      responses:
        '200': {$ref: '#/components/responses/ConnectionList'}
        default: {$ref: '#/components/responses/Error'}
  /stream/connections/{vhost}/{connection}:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/connection'}
    get:
      summary: Describe one connection of the stream protocol
      x-audience: observer
      responses:
        '200': {$ref: '#/components/responses/Connection'}
        default: {$ref: '#/components/responses/Error'}
    delete:
      summary: Close a connection, with the header `X-Reason`
      x-audience: management
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
  /stream/connections/{vhost}/{connection}/publishers:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/connection'}
    get:
      summary: List a connection's stream publishers
      x-audience: observer
      responses:
        '200': {$ref: '#/components/responses/StreamPublisherList'}
        default: {$ref: '#/components/responses/Error'}
  /stream/connections/{vhost}/{connection}/consumers:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/connection'}
    get:
      summary: List a connection's stream consumers
      x-audience: observer
      responses:
        '200': {$ref: '#/components/responses/StreamConsumerList'}
        default: {$ref: '#/components/responses/Error'}
  /stream/publishers:
    get:
      summary: List the stream publishers
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/StreamPublisherList'}
        default: {$ref: '#/components/responses/Error'}
  /stream/publishers/{vhost}:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
    get:
      summary: List the stream publishers
      x-audience: observer
      responses:
        '200': {$ref: '#/components/responses/StreamPublisherList'}
        default: {$ref: '#/components/responses/Error'}
  /stream/publishers/{vhost}/{queue}:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/queue'}
    get:
      summary: List a stream's publishers
      x-audience: observer
      responses:
        '200': {$ref: '#/components/responses/StreamPublisherList'}
        default: {$ref: '#/components/responses/Error'}
  /stream/consumers:
    get:
      summary: List the stream consumers
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/StreamConsumerList'}
        default: {$ref: '#/components/responses/Error'}
  /stream/consumers/{vhost}:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
    get:
      summary: List the stream consumers
      x-audience: observer
      responses:
        '200': {$ref: '#/components/responses/StreamConsumerList'}
        default: {$ref: '#/components/responses/Error'}
  /stream/groups/{vhost}/{queue}:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/queue'}
    get:
      summary: List a stream's consumer groups
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/StreamGroupList'}
        default: {$ref: '#/components/responses/Error'}
  /stream/groups/{vhost}/{queue}/{name}:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/queue'}
      - {$ref: '#/components/parameters/name'}
    get:
      summary: Describe one consumer group
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/StreamGroup'}
        default: {$ref: '#/components/responses/Error'}
    put:
      summary: Move a consumer group, or place a new one
      x-audience: management
      requestBody: {$ref: '#/components/requestBodies/Seek'}
      responses:
        '201': {$ref: '#/components/responses/Created'}
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
    delete:
      summary: Forget a consumer group, and drop its members
      x-audience: management
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
  /stream/{vhost}/{queue}/tracking:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/queue'}
    get:
      summary: Give a stream's stored offsets and publisher sequences
      x-audience: management
      parameters:
        - {name: type, in: query, schema: {type: string, enum: [offset, writer]}}
      responses:
        '200': {$ref: '#/components/responses/Tracking'}
        default: {$ref: '#/components/responses/Error'}
  /queues:
    get:
      summary: List the queues
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/QueueList'}
        default: {$ref: '#/components/responses/Error'}
  /queues/detailed:
    get:
      summary: List the queues
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/QueueList'}
        default: {$ref: '#/components/responses/Error'}
  /queues/{vhost}:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
    get:
      summary: List the queues
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/QueueList'}
        default: {$ref: '#/components/responses/Error'}
  /queues/{vhost}/{queue}:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/queue'}
    get:
      summary: Describe one queue
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/Queue'}
        default: {$ref: '#/components/responses/Error'}
    put:
      summary: Declare a queue
      x-audience: management
      requestBody: {$ref: '#/components/requestBodies/Queue'}
      responses:
        '201': {$ref: '#/components/responses/Created'}
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
    delete:
      summary: Delete a queue; the header `X-Message-Count` tells how many messages went
      x-audience: management
      parameters:
        - {name: if-empty, in: query, schema: {type: boolean}}
        - {name: if-unused, in: query, schema: {type: boolean}}
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
  /queues/{vhost}/{queue}/contents:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/queue'}
    delete:
      summary: Remove the ready messages; the header `X-Message-Count` tells how many
      x-audience: management
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
  /queues/{vhost}/{queue}/get:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/queue'}
    post:
      summary: Take messages from a queue
      x-audience: management
      requestBody: {$ref: '#/components/requestBodies/Get'}
      responses:
        '200': {$ref: '#/components/responses/Messages'}
        default: {$ref: '#/components/responses/Error'}
  /queues/{vhost}/{queue}/peek:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/queue'}
    post:
      summary: Show a queue's messages, and change nothing
      x-audience: management
      requestBody: {$ref: '#/components/requestBodies/Peek'}
      responses:
        '200': {$ref: '#/components/responses/Messages'}
        default: {$ref: '#/components/responses/Error'}
  /queues/{vhost}/{queue}/redrive:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/queue'}
    post:
      summary: Move dead letters back to the queues where they died
      x-audience: management
      requestBody: {$ref: '#/components/requestBodies/Redrive'}
      responses:
        '200': {$ref: '#/components/responses/Moved'}
        default: {$ref: '#/components/responses/Error'}
  /queues/{vhost}/{queue}/resume:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/queue'}
    post:
      summary: Resume a paused message group
      x-audience: management
      requestBody: {$ref: '#/components/requestBodies/Resume'}
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
  /queues/{vhost}/{queue}/paused-groups:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/queue'}
    get:
      summary: List the first 1,000 paused message groups
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/PausedGroupList'}
        default: {$ref: '#/components/responses/Error'}
  /queues/{vhost}/{queue}/compact:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/queue'}
    post:
      summary: Compact a stream, and answer when its leader is done
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/Compacted'}
        default: {$ref: '#/components/responses/Error'}
  /queues/{vhost}/{queue}/settings:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/queue'}
    get:
      summary: List the settings in force, and where each comes from
      x-audience: management
      responses:
        '200':
          description: The settings
          content:
            application/json:
              schema:
                type: array
                items:
                  type: object
                  properties:
                    key: {type: string}
                    value: {}
                    source: {type: string, enum: [argument, policy, operator_policy, policy_at_declaration, default]}
                    policy: {type: string}
                    overrules: {type: array, items: {type: object}}
        default: {$ref: '#/components/responses/Error'}
  /queues/{vhost}/{queue}/bindings:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/queue'}
    get:
      summary: List the bindings to a queue
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/BindingList'}
        default: {$ref: '#/components/responses/Error'}
  /exchanges:
    get:
      summary: List the exchanges
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/ExchangeList'}
        default: {$ref: '#/components/responses/Error'}
  /exchanges/{vhost}:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
    get:
      summary: List the exchanges
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/ExchangeList'}
        default: {$ref: '#/components/responses/Error'}
  /exchanges/{vhost}/{exchange}:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/exchange'}
    get:
      summary: Describe one exchange
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/Exchange'}
        default: {$ref: '#/components/responses/Error'}
    put:
      summary: Declare an exchange
      x-audience: management
      requestBody: {$ref: '#/components/requestBodies/Exchange'}
      responses:
        '201': {$ref: '#/components/responses/Created'}
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
    delete:
      summary: Delete an exchange
      x-audience: management
      parameters:
        - {name: if-unused, in: query, schema: {type: boolean}}
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
  /exchanges/{vhost}/{exchange}/publish:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/exchange'}
    post:
      summary: Publish a message, and wait for its confirm
      x-audience: management
      requestBody: {$ref: '#/components/requestBodies/Message'}
      responses:
        '200': {$ref: '#/components/responses/Routed'}
        default: {$ref: '#/components/responses/Error'}
  /exchanges/{vhost}/{exchange}/route:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/exchange'}
    post:
      summary: Tell which queues a message would reach, without publishing it
      x-audience: management
      requestBody:
        content:
          application/json:
            schema: {type: object, properties: {routing_key: {type: string}, headers: {type: object}}}
      responses:
        '200':
          description: The queues' names, and the way there
          content:
            application/json:
              schema:
                type: object
                properties:
                  queues: {type: array, items: {type: string}}
                  steps: {type: array, items: {type: object}, description: 'The first 1,000 matches, as bindings'}
                  step_count: {type: integer}
                  delay: {type: integer, description: Milliseconds for which an exchange would hold the message}
        default: {$ref: '#/components/responses/Error'}
  /exchanges/{vhost}/{exchange}/bindings/source:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/exchange'}
    get:
      summary: List the bindings
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/BindingList'}
        default: {$ref: '#/components/responses/Error'}
  /exchanges/{vhost}/{destination}/bindings/destination:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/destination'}
    get:
      summary: List the bindings to an exchange
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/BindingList'}
        default: {$ref: '#/components/responses/Error'}
  /bindings:
    get:
      summary: List the bindings
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/BindingList'}
        default: {$ref: '#/components/responses/Error'}
  /bindings/{vhost}:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
    get:
      summary: List the bindings
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/BindingList'}
        default: {$ref: '#/components/responses/Error'}
  /bindings/{vhost}/e/{exchange}/q/{queue}:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/exchange'}
      - {$ref: '#/components/parameters/queue'}
    get:
      summary: List the bindings to a queue
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/BindingList'}
        default: {$ref: '#/components/responses/Error'}
    post:
      summary: Bind; the header `Location` ends with the `properties_key`
      x-audience: management
      requestBody: {$ref: '#/components/requestBodies/Binding'}
      responses:
        '201': {$ref: '#/components/responses/Created'}
        default: {$ref: '#/components/responses/Error'}
  /bindings/{vhost}/e/{exchange}/q/{queue}/{key}:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/exchange'}
      - {$ref: '#/components/parameters/queue'}
      - {$ref: '#/components/parameters/key'}
    get:
      summary: Describe one binding
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/Binding'}
        default: {$ref: '#/components/responses/Error'}
    delete:
      summary: Delete the binding whose `properties_key` is `key`
      x-audience: management
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
  /bindings/{vhost}/e/{exchange}/e/{destination}:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/exchange'}
      - {$ref: '#/components/parameters/destination'}
    get:
      summary: List the bindings to an exchange
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/BindingList'}
        default: {$ref: '#/components/responses/Error'}
    post:
      summary: Bind; the header `Location` ends with the `properties_key`
      x-audience: management
      requestBody: {$ref: '#/components/requestBodies/Binding'}
      responses:
        '201': {$ref: '#/components/responses/Created'}
        default: {$ref: '#/components/responses/Error'}
  /bindings/{vhost}/e/{exchange}/e/{destination}/{key}:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/exchange'}
      - {$ref: '#/components/parameters/destination'}
      - {$ref: '#/components/parameters/key'}
    get:
      summary: Describe one binding
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/Binding'}
        default: {$ref: '#/components/responses/Error'}
    delete:
      summary: Delete the binding whose `properties_key` is `key`
      x-audience: management
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
  /definitions:
    get:
      summary: Export definitions
      x-audience: administrator
      responses:
        '200': {$ref: '#/components/responses/Definitions'}
        default: {$ref: '#/components/responses/Error'}
    post:
      summary: Import definitions, whole or not at all
      x-audience: administrator
      parameters:
        - {name: dry_run, in: query, schema: {type: boolean}}
      requestBody: {$ref: '#/components/requestBodies/Definitions'}
      responses:
        '200': {$ref: '#/components/responses/Warnings'}
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
  /definitions/{vhost}:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
    get:
      summary: Export definitions
      x-audience: administrator
      responses:
        '200': {$ref: '#/components/responses/Definitions'}
        default: {$ref: '#/components/responses/Error'}
    post:
      summary: Import definitions, whole or not at all
      x-audience: administrator
      parameters:
        - {name: dry_run, in: query, schema: {type: boolean}}
      requestBody: {$ref: '#/components/requestBodies/Definitions'}
      responses:
        '200': {$ref: '#/components/responses/Warnings'}
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
  /aliveness-test/{vhost}:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
    get:
      summary: Pass if the node answers
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/Health'}
        '503': {$ref: '#/components/responses/Health'}
        default: {$ref: '#/components/responses/Error'}
  /healthchecks/node:
    get:
      summary: Pass if the node answers
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/Health'}
        '503': {$ref: '#/components/responses/Health'}
        default: {$ref: '#/components/responses/Error'}
  /health/checks/alarms:
    get:
      summary: Fail if an alarm is raised
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/Health'}
        '503': {$ref: '#/components/responses/Health'}
        default: {$ref: '#/components/responses/Error'}
  /health/checks/local-alarms:
    get:
      summary: Fail if an alarm is raised
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/Health'}
        '503': {$ref: '#/components/responses/Health'}
        default: {$ref: '#/components/responses/Error'}
  /health/checks/virtual-hosts:
    get:
      summary: Pass if the node answers
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/Health'}
        '503': {$ref: '#/components/responses/Health'}
        default: {$ref: '#/components/responses/Error'}
  /health/checks/metadata-store/initialized:
    get:
      summary: Pass if the node answers
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/Health'}
        '503': {$ref: '#/components/responses/Health'}
        default: {$ref: '#/components/responses/Error'}
  /health/checks/metadata-store/initialized/with-data:
    get:
      summary: Pass if the node answers
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/Health'}
        '503': {$ref: '#/components/responses/Health'}
        default: {$ref: '#/components/responses/Error'}
  /health/checks/port-listener/{value}:
    parameters:
      - {$ref: '#/components/parameters/value'}
    get:
      summary: Fail unless the node listens on the port `value`
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/Health'}
        '503': {$ref: '#/components/responses/Health'}
        default: {$ref: '#/components/responses/Error'}
  /health/checks/protocol-listener/{value}:
    parameters:
      - {$ref: '#/components/parameters/value'}
    get:
      summary: Fail unless the node listens for all the protocols in `value`
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/Health'}
        '503': {$ref: '#/components/responses/Health'}
        default: {$ref: '#/components/responses/Error'}
  /health/checks/certificate-expiration/{value}/{unit}:
    parameters:
      - {$ref: '#/components/parameters/value'}
      - {$ref: '#/components/parameters/unit'}
    get:
      summary: Fail if a certificate expires within `value` days, weeks, months or years
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/Health'}
        '503': {$ref: '#/components/responses/Health'}
        default: {$ref: '#/components/responses/Error'}
  /health/checks/is-in-service:
    get:
      summary: Fail if the node is drained
      x-audience: anyone
      security: []
      responses:
        '200': {$ref: '#/components/responses/Health'}
        '503': {$ref: '#/components/responses/Health'}
        default: {$ref: '#/components/responses/Error'}
  /health/checks/ready-to-serve-clients:
    get:
      summary: Fail if the node is drained, or can take no more connections
      x-audience: anyone
      security: []
      responses:
        '200': {$ref: '#/components/responses/Health'}
        '503': {$ref: '#/components/responses/Health'}
        default: {$ref: '#/components/responses/Error'}
  /health/checks/below-node-connection-limit:
    get:
      summary: Fail if the node can take no more connections
      x-audience: anyone
      security: []
      responses:
        '200': {$ref: '#/components/responses/Health'}
        '503': {$ref: '#/components/responses/Health'}
        default: {$ref: '#/components/responses/Error'}
  /health/checks/reached-target-cluster-size:
    get:
      summary: Fail if a configured peer has not joined
      x-audience: anyone
      security: []
      responses:
        '200': {$ref: '#/components/responses/Health'}
        '503': {$ref: '#/components/responses/Health'}
        default: {$ref: '#/components/responses/Error'}
  /health/checks/stream-readers-overtaken:
    get:
      summary: Fail if retention has overtaken a reader of a stream
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/Health'}
        '503': {$ref: '#/components/responses/Health'}
        default: {$ref: '#/components/responses/Error'}
  /health/checks/node-is-quorum-critical:
    get:
      summary: Fail if a queue would lose its majority without this node
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/Health'}
        '503': {$ref: '#/components/responses/Health'}
        default: {$ref: '#/components/responses/Error'}
  /health/checks/quorum-queues-without-elected-leaders/all-vhosts:
    get:
      summary: Fail if a quorum queue has no leader
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/Health'}
        '503': {$ref: '#/components/responses/Health'}
        default: {$ref: '#/components/responses/Error'}
  /health/checks/quorum-queues-without-elected-leaders/all-vhosts/pattern/{key}:
    parameters:
      - {$ref: '#/components/parameters/key'}
    get:
      summary: Fail if a quorum queue has no leader
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/Health'}
        '503': {$ref: '#/components/responses/Health'}
        default: {$ref: '#/components/responses/Error'}
  /health/checks/quorum-queues-without-elected-leaders/vhost/{vhost}:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
    get:
      summary: Fail if a quorum queue has no leader
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/Health'}
        '503': {$ref: '#/components/responses/Health'}
        default: {$ref: '#/components/responses/Error'}
  /health/checks/quorum-queues-without-elected-leaders/vhost/{vhost}/pattern/{key}:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/key'}
    get:
      summary: Fail if a quorum queue has no leader
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/Health'}
        '503': {$ref: '#/components/responses/Health'}
        default: {$ref: '#/components/responses/Error'}
  /deprecated-features:
    get:
      summary: List the deprecated features, of which there are none
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/ObjectList'}
        default: {$ref: '#/components/responses/Error'}
  /deprecated-features/used:
    get:
      summary: List those in use
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/ObjectList'}
        default: {$ref: '#/components/responses/Error'}
  /nodes/{node}/memory:
    parameters:
      - {$ref: '#/components/parameters/node'}
    get:
      summary: Break down a node's memory
      x-audience: monitoring
      responses:
        '200': {$ref: '#/components/responses/Object'}
        default: {$ref: '#/components/responses/Error'}
  /auth/attempts/{node}:
    parameters:
      - {$ref: '#/components/parameters/node'}
    get:
      summary: Count a node's logins, by protocol
      x-audience: monitoring
      responses:
        '200': {$ref: '#/components/responses/ObjectList'}
        default: {$ref: '#/components/responses/Error'}
  /metadata-store/members:
    get:
      summary: List the running members of the topology's Raft group
      x-audience: monitoring
      responses:
        '200': {$ref: '#/components/responses/ObjectList'}
        default: {$ref: '#/components/responses/Error'}
  /queues/{vhost}/{queue}/members:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/queue'}
    get:
      summary: List the running members of a queue's Raft group
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/ObjectList'}
        default: {$ref: '#/components/responses/Error'}
  /queues/{vhost}/{queue}/move:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/queue'}
    post:
      summary: Move messages to another queue, in order
      x-audience: management
      requestBody: {content: {application/json: {schema: {type: object, description: '`to`, and optionally `count`, `headers`, `contains` and `parked`'}}}}
      responses:
        '200': {$ref: '#/components/responses/Moved'}
        default: {$ref: '#/components/responses/Error'}
  /queues/{vhost}/{queue}/messages/{name}:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/queue'}
      - {$ref: '#/components/parameters/name'}
    delete:
      summary: Remove the ready or parked message with that id
      x-audience: management
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
  /queues/{vhost}/{queue}/unacked:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/queue'}
    get:
      summary: Who holds which message, and for how long
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/ObjectList'}
        default: {$ref: '#/components/responses/Error'}
  /queues/{vhost}/{queue}/pause:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/queue'}
    delete:
      summary: Restart deliveries
      x-audience: management
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
    put:
      summary: Stop deliveries
      x-audience: management
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
  /queues/{vhost}/{queue}/dead-letters:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/queue'}
    get:
      summary: Where the dead letters of the queue wait, by reason
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/Object'}
        default: {$ref: '#/components/responses/Error'}
  /audit-events:
    get:
      summary: Recent audit events of all nodes, newest first
      x-audience: administrator
      responses:
        '200': {$ref: '#/components/responses/ObjectList'}
        default: {$ref: '#/components/responses/Error'}
  /node/scrub:
    post:
      summary: Reads all stored data of this node now, and repairs what it can
      x-audience: administrator
      responses:
        '200': {$ref: '#/components/responses/Object'}
        default: {$ref: '#/components/responses/Error'}
  /backup:
    post:
      summary: Streams a backup of this node, for leveretctl
      x-audience: administrator
      responses:
        '200': {$ref: '#/components/responses/Object'}
        default: {$ref: '#/components/responses/Error'}
  /object-store/check:
    post:
      summary: Tries a write, a read, a listing and a deletion in this node's object store
      x-audience: administrator
      responses:
        '200': {$ref: '#/components/responses/Object'}
        default: {$ref: '#/components/responses/Error'}
  /object-store/streams:
    get:
      summary: Lists the streams that can be restored from the object store
      x-audience: administrator
      responses:
        '200': {$ref: '#/components/responses/ObjectList'}
        default: {$ref: '#/components/responses/Error'}
  /object-store/streams/{vhost}/{queue}/restore:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/queue'}
    post:
      summary: Restores a stream from the object store
      x-audience: administrator
      requestBody: {content: {application/json: {schema: {type: object, description: 'id, if the store has several streams of that name'}}}}
      responses:
        '200': {$ref: '#/components/responses/Object'}
        default: {$ref: '#/components/responses/Error'}
  /object-store/streams/{vhost}/{queue}/take-ownership:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/queue'}
    post:
      summary: Lets a restored stream delete the objects that it has inherited
      x-audience: administrator
      requestBody: {content: {application/json: {schema: {type: object, description: 'force, if true, allows it although another stored stream of that name has later messages'}}}}
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
  /damage:
    delete:
      summary: Acknowledges those losses
      x-audience: administrator
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
    get:
      summary: Lists the losses that damaged files have caused on all running nodes
      x-audience: monitoring
      responses:
        '200': {$ref: '#/components/responses/ObjectList'}
        default: {$ref: '#/components/responses/Error'}
  /queues/quorum/{vhost}/{queue}/replicas/force-shrink:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/queue'}
    post:
      summary: Makes a surviving member the only one of a queue that has lost its majority
      x-audience: administrator
      requestBody: {content: {application/json: {schema: {type: object, description: 'node, unless only one member is running; damaged_copies, if true, allows it while the nodes of a majority are up'}}}}
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
  /health/checks/damage:
    get:
      summary: Fails while this node has losses that nobody has acknowledged
      x-audience: management
      responses:
        '200': {$ref: '#/components/responses/Object'}
        default: {$ref: '#/components/responses/Error'}
  /health/checks/object-store:
    get:
      summary: Fails while this node's object store is failing, or its uploads are late
      x-audience: monitoring
      responses:
        '200': {$ref: '#/components/responses/Object'}
        default: {$ref: '#/components/responses/Error'}
  /shovels:
    get:
      summary: Lists the shovels of all running nodes
      x-audience: monitoring
      responses:
        '200': {$ref: '#/components/responses/ObjectList'}
        default: {$ref: '#/components/responses/Error'}
  /federation-links:
    get:
      summary: Lists the federation links of all running nodes
      x-audience: monitoring
      responses:
        '200': {$ref: '#/components/responses/ObjectList'}
        default: {$ref: '#/components/responses/Error'}
  /federation-links/state/down:
    get:
      summary: Lists the federation links that are not running
      x-audience: monitoring
      responses:
        '200': {$ref: '#/components/responses/ObjectList'}
        default: {$ref: '#/components/responses/Error'}
  /shovels/{vhost}:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
    get:
      summary: Lists the shovels of all running nodes
      x-audience: monitoring
      responses:
        '200': {$ref: '#/components/responses/ObjectList'}
        default: {$ref: '#/components/responses/Error'}
  /federation-links/{vhost}:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
    get:
      summary: Lists the federation links of all running nodes
      x-audience: monitoring
      responses:
        '200': {$ref: '#/components/responses/ObjectList'}
        default: {$ref: '#/components/responses/Error'}
  /federation-links/{vhost}/state/down:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
    get:
      summary: Lists the federation links that are not running
      x-audience: monitoring
      responses:
        '200': {$ref: '#/components/responses/ObjectList'}
        default: {$ref: '#/components/responses/Error'}
  /shovels/vhost/{vhost}/{name}:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/name'}
    delete:
      summary: Deletes a shovel
      x-audience: policymaker
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
    get:
      summary: Gives the parameter of a shovel
      x-audience: policymaker
      responses:
        '200': {$ref: '#/components/responses/Object'}
        default: {$ref: '#/components/responses/Error'}
  /shovels/vhost/{vhost}/{name}/restart:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/name'}
    delete:
      summary: Restarts a shovel, or starts one that is stopped
      x-audience: policymaker
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
  /federation-links/vhost/{vhost}/{name}/{node}/restart:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/name'}
      - {$ref: '#/components/parameters/node'}
    delete:
      summary: Restarts the federation link with that id
      x-audience: policymaker
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
  /migration/check:
    post:
      summary: Reports what a migration would move, and changes nothing
      x-audience: administrator
      requestBody: {content: {application/json: {schema: {type: object, description: 'url, and optionally amqp_url, amqp_port, stream_url, stream_port, queues and skip_unsupported'}}}}
      responses:
        '200': {$ref: '#/components/responses/Object'}
        default: {$ref: '#/components/responses/Error'}
  /migration:
    delete:
      summary: Stops the migration, and forgets it
      x-audience: administrator
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
    get:
      summary: Gives the progress of the migration
      x-audience: monitoring
      responses:
        '200': {$ref: '#/components/responses/Object'}
        default: {$ref: '#/components/responses/Error'}
    put:
      summary: Starts a migration, or changes its settings, and gives the same report
      x-audience: administrator
      requestBody: {content: {application/json: {schema: {type: object, description: 'url, and optionally amqp_url, amqp_port, stream_url, stream_port, queues and skip_unsupported'}}}}
      responses:
        '200': {$ref: '#/components/responses/Object'}
        default: {$ref: '#/components/responses/Error'}
  /migration/finish:
    post:
      summary: Has the migration end once the old broker has no publishers and no messages
      x-audience: administrator
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
  /stream-mirrors:
    get:
      summary: Lists the stream mirrors
      x-audience: monitoring
      responses:
        '200': {$ref: '#/components/responses/ObjectList'}
        default: {$ref: '#/components/responses/Error'}
  /stream-mirrors/{vhost}:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
    get:
      summary: Lists the stream mirrors of a vhost
      x-audience: monitoring
      responses:
        '200': {$ref: '#/components/responses/ObjectList'}
        default: {$ref: '#/components/responses/Error'}
  /stream-mirrors/{vhost}/{name}/promote:
    parameters:
      - {$ref: '#/components/parameters/vhost'}
      - {$ref: '#/components/parameters/name'}
    post:
      summary: Ends a mirror, and makes its copy an ordinary stream
      x-audience: policymaker
      responses:
        '204': {$ref: '#/components/responses/Done'}
        default: {$ref: '#/components/responses/Error'}
components:
  securitySchemes:
    basic: {type: http, scheme: basic}
    bearer: {type: http, scheme: bearer, bearerFormat: JWT}
  parameters:
    channel: {name: channel, in: path, required: true, schema: {type: string}}
    component: {name: component, in: path, required: true, schema: {type: string}}
    connection: {name: connection, in: path, required: true, schema: {type: string}}
    destination: {name: destination, in: path, required: true, schema: {type: string}}
    exchange: {name: exchange, in: path, required: true, schema: {type: string}}
    key: {name: key, in: path, required: true, schema: {type: string}}
    name: {name: name, in: path, required: true, schema: {type: string}}
    node: {name: node, in: path, required: true, schema: {type: string}}
    queue: {name: queue, in: path, required: true, schema: {type: string}}
    unit: {name: unit, in: path, required: true, schema: {type: string}}
    user: {name: user, in: path, required: true, schema: {type: string}}
    value: {name: value, in: path, required: true, schema: {type: string}}
    vhost: {name: vhost, in: path, required: true, schema: {type: string}}
  requestBodies:
    Binding:
      content: {application/json: {schema: {$ref: '#/components/schemas/Binding'}}}
    Definitions:
      content: {application/json: {schema: {$ref: '#/components/schemas/Definitions'}}}
    Exchange:
      content: {application/json: {schema: {$ref: '#/components/schemas/Exchange'}}}
    Get:
      content: {application/json: {schema: {$ref: '#/components/schemas/Get'}}}
    Join:
      content: {application/json: {schema: {$ref: '#/components/schemas/Join'}}}
    Limit:
      content: {application/json: {schema: {$ref: '#/components/schemas/Limit'}}}
    LogLevel:
      content: {application/json: {schema: {$ref: '#/components/schemas/LogLevel'}}}
    Member:
      content: {application/json: {schema: {$ref: '#/components/schemas/Member'}}}
    Message:
      content: {application/json: {schema: {$ref: '#/components/schemas/Message'}}}
    Name:
      content: {application/json: {schema: {$ref: '#/components/schemas/Name'}}}
    Parameter:
      content: {application/json: {schema: {$ref: '#/components/schemas/Parameter'}}}
    Peek:
      content: {application/json: {schema: {$ref: '#/components/schemas/Peek'}}}
    Permission:
      content: {application/json: {schema: {$ref: '#/components/schemas/Permission'}}}
    Policy:
      content: {application/json: {schema: {$ref: '#/components/schemas/Policy'}}}
    Redrive:
      content: {application/json: {schema: {$ref: '#/components/schemas/Redrive'}}}
    Resume:
      content: {application/json: {schema: {$ref: '#/components/schemas/Resume'}}}
    Seek:
      content: {application/json: {schema: {$ref: '#/components/schemas/Seek'}}}
    Selection:
      content: {application/json: {schema: {$ref: '#/components/schemas/Selection'}}}
    Queue:
      content: {application/json: {schema: {$ref: '#/components/schemas/Queue'}}}
    SuperStream:
      content: {application/json: {schema: {$ref: '#/components/schemas/SuperStream'}}}
    User:
      content: {application/json: {schema: {$ref: '#/components/schemas/User'}}}
    UserNames:
      content: {application/json: {schema: {$ref: '#/components/schemas/UserNames'}}}
    Vhost:
      content: {application/json: {schema: {$ref: '#/components/schemas/Vhost'}}}
    Watermark:
      content: {application/json: {schema: {$ref: '#/components/schemas/Watermark'}}}
  responses:
    Binding:
      description: The answer
      content: {application/json: {schema: {$ref: '#/components/schemas/Binding'}}}
    BindingList:
      description: The rows
      content: {application/json: {schema: {type: array, items: {$ref: '#/components/schemas/Binding'}}}}
    Channel:
      description: The answer
      content: {application/json: {schema: {$ref: '#/components/schemas/Channel'}}}
    ChannelList:
      description: The rows
      content: {application/json: {schema: {type: array, items: {$ref: '#/components/schemas/Channel'}}}}
    Connection:
      description: The answer
      content: {application/json: {schema: {$ref: '#/components/schemas/Connection'}}}
    ConnectionList:
      description: The rows
      content: {application/json: {schema: {type: array, items: {$ref: '#/components/schemas/Connection'}}}}
    ConsumerList:
      description: The rows
      content: {application/json: {schema: {type: array, items: {$ref: '#/components/schemas/Consumer'}}}}
    Created:
      description: It has been created
    Definitions:
      description: The answer
      content: {application/json: {schema: {$ref: '#/components/schemas/Definitions'}}}
    Done:
      description: It has been done
    Error:
      description: A refusal
      content: {application/json: {schema: {$ref: '#/components/schemas/Error'}}}
    Exchange:
      description: The answer
      content: {application/json: {schema: {$ref: '#/components/schemas/Exchange'}}}
    ExchangeList:
      description: The rows
      content: {application/json: {schema: {type: array, items: {$ref: '#/components/schemas/Exchange'}}}}
    FeatureFlagList:
      description: The rows
      content: {application/json: {schema: {type: array, items: {$ref: '#/components/schemas/FeatureFlag'}}}}
    Hash:
      description: The answer
      content: {application/json: {schema: {$ref: '#/components/schemas/Hash'}}}
    Health:
      description: The answer
      content: {application/json: {schema: {$ref: '#/components/schemas/Health'}}}
    LimitsList:
      description: The rows
      content: {application/json: {schema: {type: array, items: {$ref: '#/components/schemas/Limits'}}}}
    Messages:
      description: The rows
      content: {application/json: {schema: {type: array, items: {$ref: '#/components/schemas/Message'}}}}
    Moved:
      description: The answer
      content: {application/json: {schema: {type: object, properties: {moved: {type: integer}, skipped: {type: object}}}}}
    PausedGroupList:
      description: The rows
      content: {application/json: {schema: {type: array, items: {$ref: '#/components/schemas/PausedGroup'}}}}
    Name:
      description: The answer
      content: {application/json: {schema: {$ref: '#/components/schemas/Name'}}}
    Node:
      description: The answer
      content: {application/json: {schema: {$ref: '#/components/schemas/Node'}}}
    NodeList:
      description: The rows
      content: {application/json: {schema: {type: array, items: {$ref: '#/components/schemas/Node'}}}}
    Object:
      description: The answer
      content: {application/json: {schema: {type: object}}}
    ObjectList:
      description: The rows
      content: {application/json: {schema: {type: array, items: {type: object}}}}
    Overview:
      description: The answer
      content: {application/json: {schema: {$ref: '#/components/schemas/Overview'}}}
    Parameter:
      description: The answer
      content: {application/json: {schema: {$ref: '#/components/schemas/Parameter'}}}
    ParameterList:
      description: The rows
      content: {application/json: {schema: {type: array, items: {$ref: '#/components/schemas/Parameter'}}}}
    Permission:
      description: The answer
      content: {application/json: {schema: {$ref: '#/components/schemas/Permission'}}}
    PermissionList:
      description: The rows
      content: {application/json: {schema: {type: array, items: {$ref: '#/components/schemas/Permission'}}}}
    Policy:
      description: The answer
      content: {application/json: {schema: {$ref: '#/components/schemas/Policy'}}}
    PolicyList:
      description: The rows
      content: {application/json: {schema: {type: array, items: {$ref: '#/components/schemas/Policy'}}}}
    Queue:
      description: The answer
      content: {application/json: {schema: {$ref: '#/components/schemas/Queue'}}}
    QueueList:
      description: The rows
      content: {application/json: {schema: {type: array, items: {$ref: '#/components/schemas/Queue'}}}}
    Routed:
      description: The answer
      content: {application/json: {schema: {$ref: '#/components/schemas/Routed'}}}
    StreamConsumerList:
      description: The rows
      content: {application/json: {schema: {type: array, items: {$ref: '#/components/schemas/StreamConsumer'}}}}
    StreamPublisherList:
      description: The rows
      content: {application/json: {schema: {type: array, items: {$ref: '#/components/schemas/StreamPublisher'}}}}
    Compacted:
      description: The answer
      content: {application/json: {schema: {type: object, properties: {removed: {type: integer}}}}}
    DryRun:
      description: The answer
      content: {application/json: {schema: {$ref: '#/components/schemas/DryRun'}}}
    StreamGroup:
      description: The answer
      content: {application/json: {schema: {$ref: '#/components/schemas/StreamGroup'}}}
    StreamGroupList:
      description: The rows
      content: {application/json: {schema: {type: array, items: {$ref: '#/components/schemas/StreamGroup'}}}}
    Tracking:
      description: The answer
      content: {application/json: {schema: {$ref: '#/components/schemas/Tracking'}}}
    User:
      description: The answer
      content: {application/json: {schema: {$ref: '#/components/schemas/User'}}}
    UserList:
      description: The rows
      content: {application/json: {schema: {type: array, items: {$ref: '#/components/schemas/User'}}}}
    Version:
      description: The answer
      content: {application/json: {schema: {$ref: '#/components/schemas/Version'}}}
    Vhost:
      description: The answer
      content: {application/json: {schema: {$ref: '#/components/schemas/Vhost'}}}
    VhostList:
      description: The rows
      content: {application/json: {schema: {type: array, items: {$ref: '#/components/schemas/Vhost'}}}}
    Warnings:
      description: The answer
      content: {application/json: {schema: {$ref: '#/components/schemas/Warnings'}}}
  schemas:
    Version: {type: string}
    Binding:
      type: object
      properties:
        vhost: {type: string}
        source: {type: string}
        destination: {type: string}
        destination_type: {type: string, enum: [queue, exchange]}
        routing_key: {type: string}
        arguments: {type: object}
        properties_key: {type: string}
    Channel:
      type: object
      properties:
        name: {type: string}
        number: {type: integer}
        vhost: {type: string}
        user: {type: string}
        connection_details: {type: object}
        confirm: {type: boolean}
        transactional: {type: boolean}
        consumer_count: {type: integer}
        prefetch_count: {type: integer}
        messages_unacknowledged: {type: integer}
        messages_unconfirmed: {type: integer}
        message_stats: {type: object}
    Connection:
      type: object
      properties:
        name: {type: string}
        pid: {type: string}
        node: {type: string}
        vhost: {type: string}
        user: {type: string}
        state: {type: string}
        protocol: {type: string}
        peer_host: {type: string}
        peer_port: {type: integer}
        ssl: {type: boolean}
        channels: {type: integer}
        connected_at: {type: integer}
        client_properties: {type: object}
        client_id: {type: string, description: MQTT only}
        clean_sess: {type: boolean, description: MQTT only}
        session_expiry_interval: {type: integer, description: MQTT only. Seconds}
        exchange: {type: string, description: MQTT only}
        prefetch: {type: integer, description: MQTT only}
        messages_unacknowledged: {type: integer, description: MQTT only}
        session_id: {type: string, description: STOMP only}
        subscriptions:
          type: array
          items:
            type: object
            properties:
              topic_filter: {type: string, description: MQTT only}
              qos: {type: integer, description: MQTT only}
              id: {type: string, description: STOMP only}
              destination: {type: string, description: STOMP only}
              ack: {type: string, description: STOMP only}
        recv_oct: {type: integer}
        send_oct: {type: integer}
    Consumer:
      type: object
      properties:
        consumer_tag: {type: string}
        queue: {type: object}
        channel_details: {type: object}
        ack_required: {type: boolean}
        exclusive: {type: boolean}
        prefetch_count: {type: integer}
        active: {type: boolean}
        activity_status: {type: string, enum: [up, single_active, waiting]}
        arguments: {type: object}
    Definitions:
      type: object
      properties:
        rabbit_version: {type: string}
        users: {type: array, items: {$ref: '#/components/schemas/User'}}
        vhosts: {type: array, items: {$ref: '#/components/schemas/Vhost'}}
        permissions: {type: array, items: {$ref: '#/components/schemas/Permission'}}
        topic_permissions: {type: array, items: {$ref: '#/components/schemas/Permission'}}
        global_parameters: {type: array, items: {$ref: '#/components/schemas/Parameter'}}
        parameters: {type: array, items: {$ref: '#/components/schemas/Parameter'}}
        policies: {type: array, items: {$ref: '#/components/schemas/Policy'}}
        exchanges: {type: array, items: {$ref: '#/components/schemas/Exchange'}}
        queues: {type: array, items: {$ref: '#/components/schemas/Queue'}}
        bindings: {type: array, items: {$ref: '#/components/schemas/Binding'}}
    Details:
      type: object
      properties:
        rate: {type: number}
        avg: {type: number}
        avg_rate: {type: number}
        samples: {type: array, items: {type: object}}
    Error:
      type: object
      properties:
        error: {type: string}
        reason: {type: string}
    Exchange:
      type: object
      properties:
        name: {type: string}
        vhost: {type: string}
        type: {type: string}
        durable: {type: boolean}
        auto_delete: {type: boolean}
        internal: {type: boolean}
        arguments: {type: object}
        policy: {type: string}
        messages_delayed: {type: integer, description: Only for the type x-delayed-message}
        stale: {type: boolean, description: No node could count its delayed messages}
        message_stats: {type: object}
    FeatureFlag:
      type: object
      properties:
        name: {type: string}
        state: {type: string}
    Get:
      type: object
      properties:
        count: {type: integer}
        ackmode: {type: string, enum: [ack_requeue_true, ack_requeue_false, reject_requeue_true, reject_requeue_false]}
        encoding: {type: string, enum: [auto, base64]}
        truncate: {type: integer}
    Hash:
      type: object
      properties:
        ok: {type: string}
    Health:
      type: object
      properties:
        status: {type: string, enum: [ok, failed]}
        reason: {type: string}
    Limit:
      type: object
      properties:
        value: {type: integer}
    Limits:
      type: object
      properties:
        vhost: {type: string}
        user: {type: string}
        value: {type: object}
    Join:
      type: object
      required: [address]
      properties:
        address: {type: string, description: "HOST:PORT, or a node's name for its host at port 25672"}
    Member:
      type: object
      required: [node]
      properties:
        node: {type: string}
    Selection:
      type: object
      properties:
        type: {type: string, enum: [all, classic, quorum, stream]}
        strategy: {type: string, enum: [all, even]}
        vhost_pattern: {type: string}
        queue_pattern: {type: string}
    LogLevel:
      type: object
      properties:
        level: {type: string, enum: [debug, info, warning, error, critical, none]}
    Message:
      type: object
      properties:
        exchange: {type: string}
        routing_key: {type: string}
        properties: {type: object}
        payload: {type: string}
        payload_encoding: {type: string, enum: [string, base64]}
        payload_bytes: {type: integer}
        redelivered: {type: boolean}
        message_count: {type: integer}
    Name:
      type: object
      properties:
        name: {type: string}
    Node:
      type: object
      properties:
        name: {type: string}
        running: {type: boolean}
        being_drained: {type: boolean}
        feature_version: {type: integer, description: "The cluster's. It rises once every node supports a higher one"}
        supported_feature_version: {type: integer, description: The highest that this node supports}
        os_pid: {type: string}
        uptime: {type: integer}
        mem_used: {type: integer}
        mem_limit: {type: integer}
        mem_alarm: {type: boolean}
        disk_free: {type: integer}
        disk_free_limit: {type: integer}
        disk_free_alarm: {type: boolean}
        fd_used: {type: integer}
        fd_total: {type: integer}
    Overview:
      type: object
      properties:
        product_name: {type: string}
        product_version: {type: string}
        rabbitmq_version: {type: string}
        management_version: {type: string}
        cluster_name: {type: string}
        node: {type: string}
        message_stats: {type: object}
        queue_totals: {type: object, description: Has the member stale if some queue could not be counted}
        object_totals: {type: object}
        churn_rates: {type: object}
        listeners: {type: array, items: {type: object}}
        exchange_types: {type: array, items: {type: object}}
    Parameter:
      type: object
      properties:
        vhost: {type: string}
        component: {type: string}
        name: {type: string}
        value: {}
        state: {type: string, enum: [inactive]}
    Permission:
      type: object
      properties:
        user: {type: string}
        vhost: {type: string}
        exchange: {type: string}
        configure: {type: string}
        write: {type: string}
        read: {type: string}
    Policy:
      type: object
      properties:
        vhost: {type: string}
        name: {type: string}
        pattern: {type: string}
        apply-to: {type: string, enum: [all, exchanges, queues, classic_queues, quorum_queues, streams]}
        priority: {type: integer}
        definition: {type: object}
    Queue:
      type: object
      properties:
        name: {type: string}
        vhost: {type: string}
        type: {type: string, enum: [classic, quorum, stream]}
        durable: {type: boolean}
        auto_delete: {type: boolean}
        exclusive: {type: boolean}
        arguments: {type: object}
        node: {type: string}
        state: {type: string, enum: [running, paused, down, minority]}
        members: {type: array, items: {type: string}}
        online: {type: array, items: {type: string}}
        policy: {type: string, nullable: true}
        operator_policy: {type: string, nullable: true}
        effective_policy_definition: {type: object}
        consumers: {type: integer}
        consumer_details: {type: array, items: {type: object}}
        first_offset: {type: integer}
        next_offset: {type: integer}
        oldest_message_timestamp: {type: integer}
        oldest_message_age_seconds: {type: integer}
        segment_size: {type: integer}
        tiered: {type: boolean, description: 'Whether an argument or a policy tiers the stream'}
        local_bytes: {type: integer, description: 'The bytes on the disk of the leader'}
        local_first_offset: {type: integer, description: 'The first offset on local disks. Earlier ones are read from the object store'}
        remote_bytes: {type: integer, description: 'The bytes in the object store'}
        remote_next_offset: {type: integer, description: 'The offset after the last uploaded one, or 0 if the store has none'}
        remote_inherited_epochs: {type: integer, description: 'Above 0 while a restored stream may not delete the objects that it inherited'}
        upload_lag: {type: integer, description: 'The committed messages that a restore would lack'}
        upload_lag_seconds: {type: integer, description: 'How long the oldest message that is not uploaded has waited'}
        messages: {type: integer}
        messages_ready: {type: integer}
        messages_unacknowledged: {type: integer}
        stale: {type: boolean, description: 'No node serves it, so its counts are the last known ones or absent'}
        messages_parked: {type: integer, description: 'Dead messages that are kept aside, and in no other length'}
        messages_backlog: {type: integer, description: 'The ready messages of a queue; zero for a stream'}
        messages_failed: {type: integer, description: 'Parked, or dead, refused or skipped since the nodes started'}
        messages_failed_recently: {type: integer, description: 'Dead, refused or skipped in the last minute'}
        messages_redelivered_recently: {type: integer, description: In the last minute}
        failure_score: {type: number, description: 'The sum of those two, and 0.5 more if messages are parked or groups paused'}
        degraded: {type: boolean, description: 'A member is down, or one more failure would cost the majority'}
        limit_percent: {type: integer, description: How near a limit is to removing an unread message}
        message_bytes_retained: {type: integer, description: The size of a stream's log}
        messages_delayed: {type: integer, description: Ready messages that wait for a retry}
        messages_blocked: {type: integer, description: Ready messages behind an earlier one of their group}
        messages_deduplicated: {type: integer, description: Duplicates dropped since the nodes started}
        paused_groups: {type: integer}
        messages_details: {$ref: '#/components/schemas/Details'}
        message_stats: {type: object}
    PausedGroup:
      type: object
      properties:
        group: {type: string}
        group_base64: {type: string}
        messages: {type: integer}
    Peek:
      type: object
      properties:
        headers: {type: object, description: Only messages with these headers}
        contains: {type: string, description: Only messages with this text in the body}
        scan_limit: {type: integer, description: The most messages to examine; 10000 by default in a search}
        offset: {type: integer, default: 0}
        count: {type: integer, default: 1}
        encoding: {type: string, enum: [auto, base64], default: auto}
        truncate: {type: integer}
        parked: {type: boolean, default: false, description: The parked messages in place of the ready ones}
    Redrive:
      type: object
      properties:
        count: {type: integer}
        reason: {type: string, enum: [rejected, expired, maxlen, delivery_limit]}
        queue: {type: string}
        parked: {type: boolean, default: false, description: The parked messages in place of the ready ones}
    Resume:
      type: object
      properties:
        group: {type: string}
        group_base64: {type: string, description: In place of `group`}
    Routed:
      type: object
      properties:
        routed: {type: boolean}
    StreamConsumer:
      type: object
      properties:
        connection_details: {type: object}
        queue: {type: object}
        subscription_id: {type: integer}
        credits: {type: integer}
        consumed: {type: integer}
        offset: {type: integer}
        offset_lag: {type: integer}
        active: {type: boolean}
        activity_status: {type: string, enum: [up, single_active, waiting]}
        properties: {type: object}
    StreamPublisher:
      type: object
      properties:
        connection_details: {type: object}
        queue: {type: object}
        publisher_id: {type: integer}
        reference: {type: string}
        published: {type: integer}
        confirmed: {type: integer}
        errored: {type: integer}
    SuperStream:
      type: object
      properties:
        partitions: {type: integer, minimum: 1, maximum: 1000}
        binding-keys: {type: string, description: Separated by commas}
        routing: {type: string, enum: [key, hash]}
        arguments: {type: object}
    DryRun:
      type: object
      properties:
        dry_run: {type: boolean}
        messages_at_risk: {type: integer}
        messages: {type: integer}
        bytes: {type: integer}
        streams: {type: array, items: {$ref: '#/components/schemas/Loss'}}
        queues: {type: array, items: {$ref: '#/components/schemas/Loss'}}
    Loss:
      type: object
      properties:
        name: {type: string}
        messages: {type: integer}
        bytes: {type: integer}
        groups: {type: array, items: {type: object, properties: {name: {type: string}, unread: {type: integer}}}}
        compacts: {type: boolean}
        vhost: {type: string}
        before: {type: object, description: The names of its policy and operator_policy}
        after: {type: object}
        messages_at_risk: {type: integer}
        message_ttl: {type: integer}
        queue_expires: {type: integer}
        dead_letters: {type: boolean}
        dead_letter_exchange: {type: string}
        dead_letter_exchange_exists: {type: boolean}
        expires: {type: boolean}
        error: {type: string}
    Seek:
      type: object
      required: [offset]
      properties:
        offset: {description: 'first, last, next, an offset or an RFC 3339 time', oneOf: [{type: integer}, {type: string}]}
    StreamGroup:
      type: object
      properties:
        name: {type: string}
        vhost: {type: string}
        stream: {type: string}
        offset: {type: integer, nullable: true}
        lag: {type: integer}
        lag_seconds: {type: integer}
        skipped: {type: integer}
        members: {type: integer}
        limit_percent: {type: integer, description: How near retention is to the group's offset}
    Tracking:
      type: object
      properties:
        offsets: {type: object, additionalProperties: {type: integer}}
        writers: {type: object, additionalProperties: {type: integer}}
    User:
      type: object
      properties:
        name: {type: string}
        password: {type: string}
        password_hash: {type: string}
        hashing_algorithm: {type: string}
        tags: {type: array, items: {type: string}}
        limits: {type: object}
    UserNames:
      type: object
      properties:
        users: {type: array, items: {type: string}}
    Vhost:
      type: object
      properties:
        name: {type: string}
        description: {type: string}
        tags: {type: array, items: {type: string}}
        default_queue_type: {type: string, enum: [classic, quorum, stream]}
        protected_from_deletion: {type: boolean}
        tracing: {type: boolean}
        mqtt_retained_messages: {type: integer}
        mqtt_retained_bytes: {type: integer}
        mqtt_sessions: {type: integer}
        mqtt_session_bytes: {type: integer}
        mqtt_store: {type: object, description: 'Its state, leader and members, as in the row of a queue'}
        messages: {type: integer}
        messages_ready: {type: integer}
        messages_unacknowledged: {type: integer}
        stale: {type: boolean, description: Some queue could not be counted}
        messages_details: {$ref: '#/components/schemas/Details'}
        message_stats: {type: object}
    Warnings:
      type: object
      properties:
        warnings: {type: array, items: {type: string}}
    Watermark:
      type: object
      properties:
        relative: {type: number}
        absolute: {type: string}
