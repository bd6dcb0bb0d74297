"""The API of Azure AI Foundry's memory stores, on threadkeep's memory."""
