-- Drives `sonde lsp` through Neovim's own client, and prints one line of JSON for each step.

local LIMIT = 30000
local buffer = vim.api.nvim_get_current_buf()
local published = 0

---@return string
local function contents()
  return table.concat(vim.api.nvim_buf_get_lines(buffer, 0, -1, true), '\n')
end

---@param method string
---@param parameters table
---@return table|nil
local function request(method, parameters)
  local _, reply = next(assert(vim.lsp.buf_request_sync(buffer, method, parameters, LIMIT)))
  return reply.result
end

---Puts the text in the buffer, waits for its diagnostics, and gives the place of its `|`.
---@param text string
---@return table
local function write(text)
  local before = vim.split(text:match('^[^|]*'), '\n')
  local seen = published
  vim.api.nvim_buf_set_lines(buffer, 0, -1, true, vim.split(text:gsub('|', '', 1), '\n'))
  assert(vim.wait(LIMIT, function() return published > seen end, 1))
  local position = { line = #before - 1, character = #before[#before] }
  return { textDocument = vim.lsp.util.make_text_document_params(), position = position }
end

---@type table<string, fun(place: table): any>
local steps = {
  diagnose = function()
    return vim.tbl_map(function(found)
      local line = vim.api.nvim_buf_get_lines(buffer, found.lnum, found.lnum + 1, true)[1]
      return { text = line:sub(found.col + 1, found.end_col), message = found.message }
    end, vim.diagnostic.get(buffer))
  end,
  complete = function(place)
    local list = request('textDocument/completion', place) or { items = {} }
    return vim.tbl_map(function(item) return item.label end, list.items)
  end,
  hover = function(place) return request('textDocument/hover', place).contents.value end,
  definition = function(place) return request('textDocument/definition', place).range.start.line end,
  format = function()
    local edits = request('textDocument/formatting', vim.lsp.util.make_formatting_params())
    vim.lsp.util.apply_text_edits(edits, buffer, 'utf-16')
    return contents()
  end,
}

local function run()
  local show = vim.lsp.handlers['textDocument/publishDiagnostics']
  local status
  local client = vim.lsp.start_client({
    cmd = { vim.env.SONDE, 'lsp' },
    flags = { debounce_text_changes = 0 },
    handlers = {
      ['textDocument/publishDiagnostics'] = function(...)
        show(...)
        published = published + 1
      end,
    },
    on_exit = function(code) status = code end,
  })
  vim.lsp.buf_attach_client(buffer, client)
  assert(vim.wait(LIMIT, function() return published > 0 end, 1))
  for _, step in ipairs(vim.fn.json_decode(vim.env.STEPS)) do
    io.stdout:write(vim.fn.json_encode(steps[step[1]](write(step[2]))), '\n')
  end
  vim.lsp.stop_client(client)
  assert(vim.wait(LIMIT, function() return status ~= nil end, 1) and status == 0)
end

local succeeded, problem = xpcall(run, debug.traceback)
io.stderr:write(succeeded and '' or problem)
vim.cmd(succeeded and 'quitall!' or 'cquit!')
