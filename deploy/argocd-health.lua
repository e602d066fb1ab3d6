-- Argo CD's health check for FederatedObject, ClusterFederatedObject and MemberCluster.
-- luacheck: read globals obj

local current = {}
for _, condition in ipairs(obj.status and obj.status.conditions or {}) do
  if condition.observedGeneration == obj.metadata.generation then
    current[condition.type] = condition
  end
end

local function verdict(status, condition)
  return { status = status, message = condition.reason .. ": " .. (condition.message or "") }
end

local ready, stalled = current.Ready, current.Stalled
if ready == nil then
  return { status = "Progressing", message = "fleetsync has not seen this generation yet" }
elseif ready.status == "True" then
  return verdict("Healthy", ready)
elseif stalled ~= nil and stalled.status == "True" then
  return verdict("Degraded", stalled)
elseif obj.kind == "MemberCluster" then
  return verdict("Degraded", ready)
elseif ready.reason == "Suspended" or ready.reason == "DiffFound" then
  -- Nothing is written, so there is no progress to wait for.
  return verdict("Suspended", ready)
end
return verdict("Progressing", ready)
