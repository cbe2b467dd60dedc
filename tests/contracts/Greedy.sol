// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.39;

/// @notice A member that claims again while it is being paid. Its call data is a target, then what to send it.
contract Greedy {
    bytes private _last;

    fallback() external {
        _last = msg.data[20:];
        (bool accepted,) = address(bytes20(msg.data)).call(_last);
        require(accepted);
    }

    receive() external payable {
        (bool accepted,) = msg.sender.call(_last);
        accepted;
    }
}
